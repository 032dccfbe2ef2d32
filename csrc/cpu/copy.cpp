#include "csrc/cpu/copy.h"

#include <ATen/core/Tensor.h>

#include "csrc/cpu/memory.h"

namespace tsa::cpu {
namespace {

int64_t dense_axis(const at::Tensor& tensor) {
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.stride(axis) == 1 && tensor.size(axis) > 1) return axis;
  }
  return -1;
}

}  // namespace

void copy(const at::Tensor& from, const at::Tensor& to) {
  map_huge_pages(to.data_ptr(), to.nbytes());
  const bool has_kernels = to.numel() > 0 && to.scalar_type() != at::kInt;
  if (has_kernels && (from.dim() == 1 || from.strides() == to.strides() ||
                      (from.is_contiguous() && to.is_contiguous()))) {
    const Strided source{const_cast<void*>(from.const_data_ptr()), from.scalar_type(),
                         from.dim() == 1 ? from.stride(0) : 1},
        target{to.data_ptr(), to.scalar_type(), 1};
    return with_active_isa([&]<Isa isa>() { copy_line<isa>(source, target, to.numel()); });
  }
  const int64_t rows = dense_axis(from), columns = dense_axis(to);
  if (!has_kernels || rows < 0 || columns < 0 || rows == columns ||
      from.scalar_type() != to.scalar_type() || at::isReducedFloatingType(to.scalar_type())) {
    to.copy_(from);
    return;
  }
  const at::Tensor source = from.movedim({rows, columns}, {-2, -1}),
                   target = to.movedim({rows, columns}, {-2, -1});
  const BatchLayout layout(BatchLayout::Items::kMatrices, {&source, &target});
  with_active_isa([&]<Isa isa>() { copy_matrices<isa>(layout, target.size(-1)); });
}

}  // namespace tsa::cpu
