// The SIMT back end for the sparse products: cuts a pattern into tiles and launches the kernels.
#include <ATen/OpMathType.h>
#include <ATen/ops/empty.h>

#include <bit>

#include "csrc/simt/backends.h"
#include "csrc/simt/launch.h"
#include "csrc/simt/sparse/kernels/arguments.h"
#include "csrc/sparse/transpose.h"

namespace tsa::simt {
namespace {

using at::Tensor;

// The most columns of x for `multiply_narrow`. With more, `multiply_wide` is better: its threads
// take adjacent columns, so they read x and the matrix in fewer pieces.
constexpr int64_t kMaxNarrowWidth = 4;

// Keeps alive what `raw` points to.
struct Pattern {
  Tensor crow, col, bounds;
  TiledPattern raw;
};

Tensor plain(const Tensor& tensor) { return addressable(tensor).contiguous(); }

int64_t count_tiles(const sparse::Csr& csr, int tile_work) {
  return std::max<int64_t>(at::ceil_div<int64_t>(csr.rows + csr.col.numel(), tile_work), 1);
}

// Cuts the pattern into tiles, unless `bounds` already holds the cuts.
Pattern tiled(const Launcher& launch, const sparse::Csr& csr, int tile_work,
              const Tensor& bounds = {}) {
  const int64_t tiles = count_tiles(csr, tile_work);
  Pattern pattern{
      plain(csr.crow), plain(csr.col),
      bounds.defined() ? bounds : at::empty({tiles + 1}, csr.col.options().dtype(at::kLong))};
  pattern.raw = {.crow = address_of(pattern.crow),
                 .col = address_of(pattern.col),
                 .bounds = address_of(pattern.bounds),
                 .rows = csr.rows,
                 .columns = csr.columns,
                 .nnz = csr.col.numel(),
                 .tiles = tiles,
                 .tile_work = tile_work,
                 .has_long_indices = csr.col.scalar_type() == at::kLong};
  if (!bounds.defined()) launch(split_tiles, {pattern.raw}, tiles + 1);
  return pattern;
}

int narrow_work(const Tensor& values) {
  return narrow_tile_work(c10::elementSize(at::toOpMathType(values.scalar_type())));
}

// The work of a tile, for kernels that give each tile a few threads. Tiles are short enough to fill
// the device, but no shorter, since each leaves a carry to add.
int short_work(const sparse::Csr& csr, int64_t threads_per_tile, int least) {
  constexpr int64_t kThreads = 1 << 18, kMost = 256;
  return std::clamp<int64_t>(
      (csr.rows + csr.col.numel()) / at::ceil_div(kThreads, threads_per_tile), least, kMost);
}

// The row of each entry. The device stops here if the pattern is malformed.
Tensor entry_rows(const Launcher& launch, const sparse::Csr& csr) {
  const Pattern pattern = tiled(launch, csr, short_work(csr, kWarp, /*least=*/2 * kWarp));
  const Tensor rows = at::empty({pattern.raw.nnz}, csr.col.options());
  launch(find_entry_rows, {pattern.raw, address_of(rows)}, pattern.raw.tiles * kWarp);
  return rows;
}

// A packed matrix is bytes: the bounds of its narrow tiles, and then its values in CSR order.
int64_t packed_values_offset(int64_t bounds) {
  return at::round_up<int64_t>(bounds * sizeof(int64_t), 128);
}

Tensor pack(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns) {
  const sparse::Csr csr = sparse::checked_pattern("packed", crow, col, columns);
  TORCH_INTERNAL_ASSERT(values.sizes() == col.sizes());
  const Launcher launch("packed", col.device());
  const Tensor bounds = tiled(launch, csr, narrow_work(values)).bounds;
  const Tensor packed =
      at::empty({packed_values_offset(bounds.numel()) + values.numel() * values.element_size()},
                col.options().dtype(at::kByte));
  packed.narrow(0, 0, bounds.nbytes()).view(at::kLong).copy_(bounds);
  packed.slice(0, packed_values_offset(bounds.numel())).view(values.scalar_type()).copy_(values);
  return packed;
}

void multiply(const sparse::Product& product) {
  const Launcher launch(product.op, product.out.device());
  sparse::Csr csr = product.pattern;
  if (product.out.numel() == 0) {
    entry_rows(launch, csr);  // for its checks
    return;
  }

  const bool is_packed = product.packed.defined(), is_narrow = product.width <= kMaxNarrowWidth;
  Tensor order = is_packed ? Tensor() : product.order;
  if (product.transpose)
    std::tie(csr, order) = sparse::transpose_by_sorting(product.op, csr, entry_rows(launch, csr));
  if (order.defined()) order = plain(order).to(csr.col.scalar_type());

  const int64_t vectors = product.groups * product.width;
  const int narrow = narrow_work(product.values);
  const Pattern pattern = is_narrow ? tiled(launch, csr, narrow, product.packed)
                                    : tiled(launch, csr, short_work(csr, vectors, /*least=*/16));
  const Tensor values = plain(is_packed ? product.packed : product.values), x = plain(product.x);
  const Tensor carries = at::empty({vectors * pattern.raw.tiles}, product.out.options());
  const int64_t values_offset = is_packed ? packed_values_offset(count_tiles(csr, narrow) + 1) : 0;
  const ProductArgs args{.pattern = pattern.raw,
                         .values = address_of(values) + values_offset,
                         .order = address_of(order),
                         .x = address_of(x),
                         .out = address_of(product.out),
                         .carries = address_of(carries),
                         .groups = product.groups,
                         .width = product.width,
                         .dtype = kernel_dtype(product.values.scalar_type()),
                         .x_is_shared = product.x_is_shared};
  if (is_narrow) {
    launch(multiply_narrow, args, launch.blocks(carries.numel(), ProductArgs::kThreads));
  } else {
    launch(multiply_wide, args, carries.numel());
  }
  if (pattern.raw.tiles > 1) launch(add_carries, args, carries.numel());
}

void sample(const sparse::Sample& sample) {
  const Launcher launch("sddmm", sample.out.device());
  if (sample.out.numel() == 0) {
    entry_rows(launch, sample.pattern);  // for its checks
    return;
  }
  // A thread takes a few terms, so that summing over the team is a small part of its work.
  constexpr int64_t kTermsPerThread = 4;
  const int32_t team =
      std::bit_floor<uint64_t>(std::clamp<int64_t>(sample.depth / kTermsPerThread, 1, kWarp));
  const Pattern pattern = tiled(
      launch, sample.pattern, short_work(sample.pattern, sample.groups * kWarp, 4 * kWarp / team));
  const Tensor a = plain(sample.a), b = plain(sample.b);
  launch(sample_entries,
         {pattern.raw, address_of(a), address_of(b), address_of(sample.out), sample.groups,
          sample.depth, team, kernel_dtype(sample.out.scalar_type())},
         sample.groups * pattern.raw.tiles * kWarp);
}

}  // namespace

void register_sparse_ops(torch::Library& library) {
  static constexpr sparse::Backend backend{multiply, sample};
  sparse::register_products(library, &backend);
  library.impl("_pack", pack);
}

}  // namespace tsa::simt
