// The CPU's back end for the banded ops: describes their operands to the kernels, and registers it.
#include <ATen/ExpandUtils.h>

#include "csrc/banded/ops.h"
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/solve_backend.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"
#include "csrc/portable/banded_factor.h"

namespace tsa::cpu {
namespace {

using at::Tensor;

void prepare(const Tensor& output) { map_huge_pages(output.data_ptr(), output.nbytes()); }

void invert(const Tensor& factor, const Tensor& out) {
  prepare(out);
  const Tensor from = factor[0], to = out[0];
  with_active_isa([&]<Isa isa>() {
    banded_invert<isa>(layout_of({}, {&from, &to}), out.size(0) / 2, factor.stride(0),
                       out.stride(0));
  });
}

void multiply(at::TensorList bands, const Tensor& x, const Tensor& out, bool transpose) {
  prepare(out);
  with_active_isa([&]<Isa isa>() {
    banded_multiply<isa>(layout_of(bands, {&x, &out}), bands.size() / 2, transpose);
  });
}

void gradients(const Tensor& u, const Tensor& v, at::IntArrayRef offsets, const Tensor& out) {
  prepare(out);
  const Tensor plane = out[0];
  const at::DimVector shape = at::infer_size_dimvector(u.sizes(), v.sizes());
  const bool sums = plane.sizes() != at::IntArrayRef(shape);
  if (sums) out.zero_();
  const Tensor full = sums ? v.expand(shape) : plane;
  with_active_isa([&]<Isa isa>() {
    band_gradients<isa>(layout_of({}, {&u, &v, &plane, &full}), offsets, out.stride(0), sums);
  });
}

int64_t partition_rows(const Tensor& x, int level) {
  const int64_t m = x.size(0), systems = x.numel() / m, threads = at::get_num_threads();
  if (m < (level == 0 ? tuning::kMinPartitionedRows : tuning::kMinPartitionedRows / 2) ||
      systems > 4 + threads)
    return 0;
  // Every partition adds rows to the reduced system, so there are as few as the longest allowed
  // partition permits, rounded up to fill the vectors of all threads evenly.
  const int64_t unit = 16 * at::divup(threads, systems);
  const int64_t rows = (m - 32) / (at::divup(m, unit * tuning::kMaxPartitionRows) * unit);
  // Avoid a length that is a multiple of a cache line, since the partitions would then compete for
  // the same few cache sets.
  return rows - (rows % 16 == 0);
}

void reduce(const banded::Partitions& parts) {
  const Tensor plane = parts.reduced_rows[0];
  const BatchLayout layout =
      layout_of(parts.bands, {&parts.b, &plane, &parts.reduced_b, &parts.doubt});
  with_active_isa([&]<Isa isa>() {
    partitions_reduce<isa>(layout, parts.b.size(0), parts.bands.size() - 1, parts.separator,
                           parts.reduced_rows.stride(0));
  });
}

void expand(const banded::Partitions& parts) {
  const BatchLayout layout = layout_of(parts.bands, {&parts.b, &parts.separators, &parts.x});
  with_active_isa(
      [&]<Isa isa>() { partitions_expand<isa>(layout, parts.bands.size() - 1, parts.separator); });
}

Tensor log_magnitude(const Tensor& factor) {
  const Tensor words = factor.narrow(0, 0, banded::FactorWords::kCos).contiguous();
  const Tensor out = fresh(factor.sizes().slice(2), c10::toRealValueType(factor.scalar_type()));
  const int k = factor.size(0) / 4;
  with_active_isa([&]<Isa isa>() {
    log_magnitudes<isa>(factor.scalar_type(), words.const_data_ptr(), factor.size(1) - k - 1, k,
                        out.numel(), out.data_ptr());
  });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  static constexpr banded::Backend backend{solve_banded, factor_banded,  invert, multiply,
                                           gradients,    partition_rows, reduce, expand};
  banded::register_ops(library, &backend);
  library.impl("_log_magnitude", log_magnitude);
}

}  // namespace tsa::cpu
