#include "csrc/cpu/banded/solve_backend.h"

#include <ATen/OpMathType.h>

#include "csrc/banded/checks.h"
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

using at::Tensor;

// The shape that the bands alone broadcast to, leaving out the axes along which all are expanded.
c10::SymDimVector matrix_shape(at::TensorList bands) {
  c10::SymDimVector shape(bands[0].dim(), 1);
  shape[0] = bands[0].size(0);
  for (const Tensor& band : bands) {
    for (int64_t axis = 1; axis < band.dim(); ++axis) {
      if (band.size(axis) != 1 && band.stride(axis) != 0) shape[axis] = band.size(axis);
    }
  }
  return shape;
}

// A matrix that many right-hand sides share is factored once.
Tensor factor_if_shared(const banded::Solve& solve) {
  const c10::SymDimVector shape = matrix_shape(solve.bands);
  int64_t unknowns = 1;
  for (const c10::SymInt& size : shape) unknowns *= size.expect_int();
  if (unknowns * tuning::kMinSharing > solve.x.numel()) return {};
  std::vector<Tensor> bands = solve.bands.vec();
  for (Tensor& band : bands) {
    for (int64_t axis = 1; axis < band.dim(); ++axis) {
      if (band.size(axis) > shape[axis]) band = band.narrow(axis, 0, 1);
    }
  }
  const c10::SymDimVector sizes = banded::factor_shape(bands.size(), shape);
  const Tensor factor =
      fresh(C10_AS_INTARRAYREF_SLOW(sizes), at::toOpMathType(solve.x.scalar_type()));
  factor_banded(bands, factor);
  return factor;
}

// Whether to use a stored factor. If it is too large for the cache and the band is narrow and real,
// reading it takes longer than factoring a large, contiguous batch again.
bool is_worth_reading(const Tensor& factor, at::TensorList bands, const Tensor& x) {
  const Tensor& diagonal = bands[bands.size() / 2];
  return factor.nbytes() < tuning::kCachedFactorBytes || bands.size() > 5 || factor.is_complex() ||
         diagonal.sizes() != x.sizes() || !diagonal.is_contiguous() ||
         diagonal.numel() < 64 * diagonal.size(0);
}

void solve_by_qr(const banded::Solve& solve) {
  const Tensor stored = solve.factor.defined() ? solve.factor : factor_if_shared(solve);
  const Tensor plane =
      stored.defined() && is_worth_reading(stored, solve.bands, solve.x) ? stored[0] : Tensor();
  const BatchLayout layout = layout_of(solve.bands, {&solve.b, &plane, &solve.x});
  with_active_isa([&]<Isa isa>() {
    banded_solve<isa>(layout, solve.bands.size() / 2, solve.transpose,
                      plane.defined() ? stored.stride(0) : 0);
  });
}

// Copies the listed systems of one operand to the columns of `dense`, or back from them.
template <bool ToDense>
void copy_systems(const BatchLayout& layout, int operand, c10::IntArrayRef systems,
                  const Tensor& dense) {
  std::vector<void*> starts;
  for (const int64_t system : systems)
    starts.push_back(layout.at(operand, system / layout.lanes, system % layout.lanes).data);
  const int64_t row_stride = layout.at(operand, 0, 0).row_stride, count = systems.size();
  const auto copy_as = [&]<size_t Bytes>() {
    using Element = std::array<std::byte, Bytes>;
    parallel_for(0, layout.m, 1 + tuning::kElementsPerThread / 8 / count,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t row = begin; row < end; ++row) {
                     Element* const inside = static_cast<Element*>(dense.data_ptr()) + row * count;
                     for (int64_t i = 0; i < count; ++i) {
                       Element& outside = static_cast<Element*>(starts[i])[row * row_stride];
                       ToDense ? inside[i] = outside : outside = inside[i];
                     }
                   }
                 });
  };
  const int64_t bytes = dense.element_size();
  if (bytes <= 4)
    return bytes == 2 ? copy_as.template operator()<2>() : copy_as.template operator()<4>();
  bytes == 8 ? copy_as.template operator()<8>() : copy_as.template operator()<16>();
}

// Gathering them first means that QR spends no lane on a system that is already solved.
void solve_rejected(const banded::Solve& solve, const BatchLayout& layout,
                    std::vector<int64_t> systems) {
  std::ranges::sort(systems);
  const int bands = solve.bands.size();
  std::vector<Tensor> dense;
  for (int operand = 0; operand < bands + 2; ++operand) {
    dense.push_back(fresh({layout.m, std::ssize(systems)}, layout.dtype));
    if (operand <= bands) copy_systems<true>(layout, operand, systems, dense.back());
  }
  solve_by_qr({solve.op, at::TensorList(dense).slice(0, bands), dense[bands], dense.back(),
               solve.transpose});
  copy_systems<false>(layout, bands + 1, systems, dense.back());
}

}  // namespace

BatchLayout layout_of(at::TensorList bands, std::initializer_list<const at::Tensor*> others) {
  c10::SmallVector<const at::Tensor*, 8> operands;
  for (const at::Tensor& band : bands) operands.push_back(&band);
  std::ranges::copy_if(others, std::back_inserter(operands), &at::Tensor::defined);
  return BatchLayout(BatchLayout::Items::kSystems, operands);
}

void solve_banded(const banded::Solve& solve) {
  if (solve.doubt.defined() && !solve.doubt.any().item<bool>()) return;
  map_huge_pages(solve.x.data_ptr(), solve.x.nbytes());
  if (solve.needs_qr) return solve_by_qr(solve);
  const BatchLayout layout = layout_of(solve.bands, {&solve.b, &solve.x});
  std::vector<int64_t> rejected = with_active_isa([&]<Isa isa>() {
    return banded_eliminate<isa>(layout, solve.bands.size() / 2, solve.transpose);
  });
  if (std::ssize(rejected) == layout.groups * layout.lanes) return solve_by_qr(solve);
  if (!rejected.empty()) solve_rejected(solve, layout, std::move(rejected));
}

void factor_banded(at::TensorList bands, const at::Tensor& out) {
  map_huge_pages(out.data_ptr(), out.nbytes());
  const at::Tensor plane = out[0];
  with_active_isa([&]<Isa isa>() {
    banded_factor<isa>(layout_of(bands, {&plane}), bands.size() / 2, out.stride(0));
  });
}

}  // namespace tsa::cpu
