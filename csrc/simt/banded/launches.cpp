// The SIMT back end for the banded ops and the smoother: lays out their operands and launches.
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/sum.h>

#include "csrc/simt/backends.h"
#include "csrc/simt/banded/layout.h"

namespace tsa::simt {
namespace {

using at::Tensor;
using enum SystemLayout::Access;

// Launches a sweep with `words` of workspace for each thread, which it reuses for further systems.
template <class Args>
void sweep(const Launcher& launch, void (*kernel)(const Args&, Grid), Args& args, int64_t words,
           const Tensor& like) {
  constexpr int64_t kMostBlocksPerCore = 4;
  const Grid grid = launch.grid<Args>(args.systems.groups * args.systems.lanes, kMostBlocksPerCore);
  const Tensor workspace = at::empty({words * grid.blocks * grid.threads},
                                     like.options().dtype(at::toOpMathType(like.scalar_type())));
  args.workspace = address_of(workspace);
  launch(kernel, args, grid);
}

void solve(const banded::Solve& solve) {
  const Launcher launch(solve.op, solve.x.device());
  const int64_t m = solve.x.size(0), k = solve.bands.size() / 2;
  const bool eliminates = !solve.doubt.defined() && !solve.needs_qr;
  SystemLayout layout(solve.x, solve.x.dim() - 1, solve.bands,
                      {&solve.b, &solve.x, &solve.factor, &solve.doubt});
  // If a doubt is given, few systems are solved, so the layout of the operands matters little.
  const auto access = solve.doubt.defined() ? kAnyOrder : kByLanes;
  SolveArgs args{.systems = layout.systems(m, k), .transpose = solve.transpose};
  layout.inputs(solve.bands, args.bands, access);
  args.b = layout.input(solve.b, access);
  args.x = layout.output(solve.x, access, solve.doubt.defined());
  args.factor = layout.input(solve.factor, kAnyOrder);
  args.doubt = layout.input(solve.doubt);
  Tensor doubt;
  if (eliminates) {
    doubt =
        at::empty(layout.count(), solve.x.options().dtype(at::toOpMathType(solve.x.scalar_type())));
    args.doubt = {
        .address = address_of(doubt), .group_stride = args.systems.lanes, .lane_stride = 1};
    sweep(launch, eliminate_systems, args, m * (k + 1 + solve.transpose), solve.x);
  }
  sweep(launch, solve_systems, args, (m + k) * (2 * k + kExtraSolveWords), solve.x);
  layout.finish();
}

void factor(at::TensorList bands, const Tensor& out) {
  const Launcher launch("factor_banded", out.device());
  SystemLayout layout(out, out.dim() - 2, bands, {&out});
  FactorArgs args{.systems = layout.systems(bands[0].size(0), bands.size() / 2),
                  .factor = layout.output(out)};
  layout.inputs(bands, args.bands);
  launch(factor_systems, args, layout.count());
  layout.finish();
}

void invert(const Tensor& factor, const Tensor& out) {
  const Launcher launch("slogdet", out.device());
  SystemLayout layout(out, out.dim() - 2, {}, {&factor, &out});
  launch(invert_systems,
         {layout.systems(out.size(1), out.size(0) / 2), layout.input(factor), layout.output(out)},
         layout.count());
  layout.finish();
}

// Threads follow the memory order of `leading`.
Entries order_entries(const Systems& systems, int64_t slots, const Array& leading) {
  const std::array sizes{systems.m, systems.groups, slots};
  const std::array strides{leading.row_stride, leading.group_stride, leading.lane_stride};
  std::array order{0, 1, 2};
  std::ranges::stable_sort(order, {}, [&](int axis) { return strides[axis]; });
  const auto place = [&](int axis) -> int32_t {
    return std::ranges::find(order, axis) - order.begin();
  };
  return {slots, sizes[order[0]], sizes[order[1]], place(0), place(1), place(2)};
}

void multiply(at::TensorList bands, const Tensor& x, const Tensor& out, bool transpose) {
  const Launcher launch("banded_matvec", out.device());
  SystemLayout layout(out, out.dim() - 1, bands, {&x, &out});
  MatvecArgs args{.systems = layout.systems(out.size(0), bands.size() / 2),
                  .x = layout.input(x, kAnyOrder),
                  .out = layout.output(out, kAnyOrder),
                  .transpose = transpose};
  layout.inputs(bands, args.bands, kAnyOrder);
  args.entries = order_entries(args.systems, args.systems.lanes, args.out);
  launch(multiply_bands, args, out.numel());
  layout.finish();
}

// How many threads share each sum: enough to fill the device, and to read adjacent lanes together.
int64_t count_slots(const Systems& systems, const Array& leading) {
  constexpr int64_t kThreads = 1 << 18, kLeastTerms = 8;
  const int64_t wanted = std::max<int64_t>(kThreads / (systems.m * systems.groups),
                                           leading.lane_stride == 1 ? kWarp : 1);
  return std::max<int64_t>(std::min(wanted, systems.lanes / kLeastTerms), 1);
}

void gradients(const Tensor& u, const Tensor& v, at::IntArrayRef offsets, const Tensor& out) {
  const Launcher launch("_band_gradients", out.device());
  const Tensor full = v.expand(at::infer_size_dimvector(u.sizes(), v.sizes()));
  const int64_t m = full.size(0);
  const bool sums = out.sizes().slice(1) != full.sizes();
  SystemLayout layout =
      sums ? SystemLayout(full, out) : SystemLayout(out, full.dim() - 1, {}, {&u, &v, &out});
  GradientArgs args{.systems = layout.systems(m, 0),
                    .u = layout.input(u, kAnyOrder),
                    .v = layout.input(v, kAnyOrder)};
  Tensor target = layout.target(out, kAnyOrder), partial_sums;
  Array planes = layout.describe(target);
  const int64_t slots = sums ? count_slots(args.systems, args.v) : args.systems.lanes;
  args.entries = order_entries(args.systems, slots, sums ? args.v : planes);
  if (sums && slots > 1) {
    at::DimVector sizes(target.sizes()), strides(target.strides());
    for (int64_t& stride : strides) stride *= slots;
    sizes.push_back(slots);
    strides.push_back(1);
    partial_sums = at::empty_strided(sizes, strides, target.options());
    planes = {address_of(partial_sums), planes.plane_stride * slots, planes.row_stride * slots,
              planes.group_stride * slots, /*lane_stride=*/1};
  }

  for (int64_t first = 0; first < out.size(0); first += kMaxBands) {
    args.offset_count = std::min<int64_t>(out.size(0) - first, kMaxBands);
    for (int j = 0; j < args.offset_count; ++j)
      args.offsets[j] = std::clamp(offsets[first + j], -m, m);
    args.out = planes;
    args.out.address += first * planes.plane_stride * target.element_size();
    launch(band_gradients, args, m * args.systems.groups * slots);
  }
  if (partial_sums.defined()) at::sum_out(target, partial_sums, -1);
  layout.finish();
}

int64_t partition_rows(const Tensor& x, int level) {
  // Each level of partitions costs a few dozen small copies, so short systems are not cut. A
  // reduced system is cut sooner, because its wider rows cost more to solve one by one.
  constexpr int64_t kMinRows = 4096, kMinReducedRows = 256, kMostSystems = 512;
  const int64_t m = x.size(0);
  if (m < (level == 0 ? kMinRows : kMinReducedRows) || x.numel() / m > kMostSystems) return 0;
  return level == 0 ? 128 : 64;
}

PartitionArgs partition_inputs(SystemLayout& layout, const banded::Partitions& parts) {
  PartitionArgs args{.systems = layout.systems(parts.b.size(0), parts.bands.size() - 1),
                     .b = layout.input(parts.b),
                     .separator = parts.separator};
  layout.inputs(parts.bands, args.bands);
  return args;
}

void reduce(const banded::Partitions& parts) {
  const Launcher launch("solve_banded", parts.b.device());
  SystemLayout layout(parts.doubt, parts.doubt.dim() - 1, parts.bands, {&parts.b});
  PartitionArgs args = partition_inputs(layout, parts);
  args.reduced_rows = layout.output(parts.reduced_rows, kAnyOrder);
  args.reduced_b = layout.output(parts.reduced_b, kAnyOrder);
  args.doubt = layout.output(parts.doubt, kAnyOrder);
  launch(reduce_partitions, args, layout.count());
  layout.finish();
}

void expand(const banded::Partitions& parts) {
  const Launcher launch("solve_banded", parts.b.device());
  SystemLayout layout(parts.x, parts.x.dim() - 1, parts.bands, {&parts.b, &parts.x});
  PartitionArgs args = partition_inputs(layout, parts);
  args.separators = layout.input(parts.separators, kAnyOrder);
  args.x = layout.output(parts.x);
  sweep(launch, expand_partitions, args,
        args.systems.m * (args.systems.lower + kExtraPartitionWords), parts.x);
  layout.finish();
}

}  // namespace

void smooth_on_threads(const banded::Smoothing& job) {
  const Launcher launch("whittaker", job.y.device());
  const int64_t m = job.full.size(0);
  SystemLayout layout(job.full, job.full.dim() - 1, {},
                      {&job.y, &job.lam, &job.weights, &job.spans[0], &job.force, &job.pull});
  SmootherArgs args{.systems = layout.systems(m, 0),
                    .y = layout.input(job.y),
                    .lam = layout.input(job.lam),
                    .weights = layout.input(job.weights),
                    .force = layout.input(job.force),
                    .pull = layout.input(job.pull),
                    .job = job.job,
                    .order = job.order};
  if (job.lam.size(0) == 1) args.lam.row_stride = 0;
  layout.inputs(job.spans, args.spans);
  for (int i = 0; i < banded::kSmootherOutputs; ++i) {
    if (job.outputs[i].defined()) args.outputs[i] = layout.output(job.outputs[i]);
  }
  if (job.total.defined()) args.total = layout.output(job.total, kAnyOrder);
  sweep(launch, smooth_series, args, m * banded::kept_words(job.job, job.order), job.y);
  layout.finish();
}

const banded::Backend& banded_backend() {
  static constexpr banded::Backend backend{solve,     factor,         invert, multiply,
                                           gradients, partition_rows, reduce, expand};
  return backend;
}

}  // namespace tsa::simt
