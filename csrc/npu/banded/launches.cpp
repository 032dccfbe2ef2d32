// Launches the banded vector kernels. Each launch counts the tiles of UB that its kernel needs, and
// must match the budget at the top of that kernel's source in ascend_kernels/banded/.
#include "csrc/npu/banded/launches.h"

#include <ATen/ExpandUtils.h>

#include <numeric>

#include "csrc/npu/banded/arrays.h"

namespace tsa::npu {
namespace {

using ascend::kScratchTiles;
using ascend::pipe_tiles;
using ascend::rotation_tiles;
using at::Tensor;

ascend::SweepTiling tile_systems(const Launcher& launch, int64_t m, at::IntArrayRef batch,
                                 int32_t k, const ascend::SweepNeeds& needs) {
  return ascend::tile_sweeps(
      launch.device(),
      {.m = m, .batch = c10::multiply_integers(batch), .groups = 1, .lower = k, .upper = k}, needs);
}

void solve(const banded::Solve& solve) {
  const Launcher launch(solve.op, solve.x.device());
  const at::IntArrayRef batch = solve.x.sizes().slice(1);
  const int64_t m = solve.x.size(0), k = solve.bands.size() / 2;
  const int64_t factor_floats = (m + k) * (solve.transpose ? 2 * k + 3 : 2 * k + 1);
  const int64_t kept = solve.factor.defined() ? m + k : factor_floats;
  const auto tiling =
      tile_systems(launch, m, batch, k,
                   {kScratchTiles + rotation_tiles(k, k) + 2 * k + pipe_tiles(4 * k + 5, 2 * k + 2),
                    kept, factor_floats - kept + 2 * m});

  BandedArrays arrays(batch);
  const bool eliminates = !solve.doubt.defined() && !solve.needs_qr;
  const Tensor doubt =
      eliminates ? at::empty(batch, solve.x.options().dtype(at::kFloat)) : solve.doubt;
  const ascend::SolveArrays operands{arrays.inputs(solve.bands), arrays.input(solve.b),
                                     arrays.output(solve.x, solve.doubt.defined()),
                                     arrays.input(solve.factor), arrays.input(doubt)};
  const bool transpose = solve.transpose;
  if (eliminates) {
    const auto first = tile_systems(
        launch, m, batch, k,
        {ascend::elimination_tiles(k) + pipe_tiles(3 * k + 4, 2 * k + 2), m * (k + 1 + transpose)});
    launch([=, workspace = arrays.workspace(first)](void* stream) {
      ascend::tsa_banded_eliminate(operands, workspace, transpose, first, stream);
    });
  }
  arrays.run(launch, [=, workspace = arrays.workspace(tiling)](void* stream) {
    ascend::tsa_banded_solve(operands, workspace, transpose, tiling, stream);
  });
}

void factor(at::TensorList bands, const Tensor& out) {
  const Launcher launch("factor_banded", out.device());
  const at::IntArrayRef batch = out.sizes().slice(2);
  const int64_t k = bands.size() / 2;
  const auto tiling =
      tile_systems(launch, bands[0].size(0), batch, k,
                   {kScratchTiles + rotation_tiles(k, k) + pipe_tiles(6 * k + 3, 2 * k + 1)});
  BandedArrays arrays(batch);
  arrays.run(launch, [=, from = arrays.inputs(bands), to = arrays.output(out)](void* stream) {
    ascend::tsa_banded_factor(from, to, tiling, stream);
  });
}

void invert(const Tensor& factor, const Tensor& out) {
  const Launcher launch("slogdet", out.device());
  const at::IntArrayRef batch = out.sizes().slice(2);
  const int64_t k = out.size(0) / 2;
  const auto tiling = tile_systems(launch, out.size(1), batch, k,
                                   {kScratchTiles + (2 * k + 1) * k + pipe_tiles(6 * k + 3, 0)});
  BandedArrays arrays(batch);
  arrays.run(launch, [=, from = arrays.input(factor), to = arrays.output(out)](void* stream) {
    ascend::tsa_banded_invert(from, to, tiling, stream);
  });
}

void multiply(at::TensorList bands, const Tensor& x, const Tensor& out, bool transpose) {
  const Launcher launch("banded_matvec", out.device());
  auto tiling =
      ascend::tile_blocks(launch.device(), out.size(0), out.numel() / out.size(0), /*sums=*/false);
  tiling.offset_count = bands.size();
  std::iota(tiling.offsets, tiling.offsets + bands.size(), -(tiling.offset_count / 2));
  BandedArrays arrays(out.sizes().slice(1));
  arrays.run(launch, [=, matrix = arrays.inputs(bands), from = arrays.input(x),
                      to = arrays.output(out)](void* stream) {
    ascend::tsa_banded_multiply(matrix, from, to, transpose, tiling, stream);
  });
}

void gradients(const Tensor& u, const Tensor& v, at::IntArrayRef offsets, const Tensor& out) {
  const Launcher launch("_band_gradients", out.device());
  const at::DimVector shape = at::infer_size_dimvector(u.sizes(), v.sizes());
  const int64_t m = shape[0], plane = out.numel() / out.size(0);
  const bool sums = plane != c10::multiply_integers(shape);

  // The axes that are summed go last and become the kernel's batch. The batch axes that are kept
  // are merged into the rows.
  at::DimVector order(shape.size()), batch;
  std::iota(order.begin(), order.end(), 0);
  const auto stays = [&](int64_t axis) { return sums && out.size(axis + 1) > 1; };
  for (auto axis = std::stable_partition(order.begin() + 1, order.end(), stays);
       axis != order.end(); ++axis) {
    batch.push_back(shape[*axis]);
  }
  const int64_t rows = sums ? plane : m;
  auto tiling = ascend::tile_blocks(launch.device(), rows, c10::multiply_integers(batch), sums);

  BandedArrays inputs(batch);
  const auto left = inputs.input(in_plain_format(u).expand(shape).permute(order));
  const auto right = inputs.input(in_plain_format(v).expand(shape).permute(order));
  for (int64_t first = 0; first < out.size(0); first += ascend::kMaxBands) {
    tiling.offset_count = std::min<int64_t>(out.size(0) - first, ascend::kMaxBands);
    for (int j = 0; j < tiling.offset_count; ++j)
      tiling.offsets[j] = std::clamp(offsets[first + j], -m, m) * (rows / m);
    BandedArrays outputs(batch);
    auto bands = outputs.output(out.narrow(0, first, tiling.offset_count));
    bands.group_stride = plane;
    outputs.run(launch, [=](void* stream) {
      ascend::tsa_band_gradients(left, right, bands, tiling, stream);
    });
  }
}

int64_t partition_rows(const Tensor& x, int level) {
  // Each level of partitions costs a few dozen small copies, so short systems are not cut. A
  // reduced system is cut sooner, because its wider rows cost more to solve one by one.
  constexpr int64_t kMinRows = 2048, kMinReducedRows = 128, kMaxPartitionRows = 128;
  const int64_t m = x.size(0);
  if (m < (level == 0 ? kMinRows : kMinReducedRows) || x.numel() / m > ascend::kVectorFloats)
    return 0;
  // The length is chosen so that every core gets the same number of well-filled tiles.
  const int64_t lanes = Launcher("solve_banded", x.device()).device().vector_cores *
                        (ascend::kLongLanes + ascend::kMaxLanes) / 2;
  const int64_t rounds = 1 + x.numel() / (lanes * kMaxPartitionRows);
  return std::max<int64_t>(x.numel() / (lanes * rounds), 1);
}

// `needs` has only what is particular to one sweep. The tiles that both use are added here.
ascend::SweepTiling tile_partitions(const Launcher& launch, const Tensor& written,
                                    const banded::Partitions& parts, ascend::SweepNeeds needs) {
  const int32_t lower = parts.bands.size() - 1;
  needs.tiles += kScratchTiles + rotation_tiles(lower, 0) + lower;
  return ascend::tile_sweeps(launch.device(),
                             {.m = parts.b.size(0),
                              .batch = parts.b.size(1),
                              .groups = c10::multiply_integers(written.sizes().slice(2)),
                              .lower = lower},
                             needs, ascend::kLongLanes);
}

void reduce(const banded::Partitions& parts) {
  const Launcher launch("solve_banded", parts.b.device());
  const int64_t lower = parts.bands.size() - 1, s = parts.separator;
  const auto tiling =
      tile_partitions(launch, parts.doubt, parts, {s * lower + pipe_tiles(lower + 2, lower + 2)});
  BandedArrays arrays(parts.doubt.sizes().slice(2), /*are_partitions=*/true);
  const ascend::PartitionArrays operands{.bands = arrays.inputs(parts.bands),
                                         .b = arrays.input(parts.b),
                                         .reduced_rows = arrays.output(parts.reduced_rows),
                                         .reduced_b = arrays.output(parts.reduced_b),
                                         .doubt = arrays.output(parts.doubt)};
  arrays.run(launch,
             [=](void* stream) { ascend::tsa_reduce_partitions(operands, s, tiling, stream); });
}

void expand(const banded::Partitions& parts) {
  const Launcher launch("solve_banded", parts.b.device());
  const int64_t lower = parts.bands.size() - 1, s = parts.separator;
  const auto tiling = tile_partitions(
      launch, parts.x, parts,
      {s + pipe_tiles(2 * lower + 3, lower + 2), (parts.b.size(0) + lower - s) * (lower + 1)});
  BandedArrays arrays(parts.x.sizes().slice(2), /*are_partitions=*/true);
  const ascend::PartitionArrays operands{.bands = arrays.inputs(parts.bands),
                                         .b = arrays.input(parts.b),
                                         .separators = arrays.input(parts.separators),
                                         .x = arrays.output(parts.x)};
  arrays.run(launch, [=, workspace = arrays.workspace(tiling)](void* stream) {
    ascend::tsa_expand_partitions(operands, workspace, s, tiling, stream);
  });
}

}  // namespace

const banded::Backend& vector_backend() {
  static constexpr banded::Backend backend{solve,     factor,         invert, multiply,
                                           gradients, partition_rows, reduce, expand};
  return backend;
}

}  // namespace tsa::npu
