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
  const int64_t rows = dense_axis(from), columns = dense_axis(to);
  if (rows < 0 || columns < 0 || rows == columns || to.numel() == 0 ||
      from.scalar_type() != to.scalar_type() || to.scalar_type() == at::kInt) {
    to.copy_(from);
    return;
  }
  map_huge_pages(to.data_ptr(), to.nbytes());
  const at::Tensor source = from.movedim({rows, columns}, {-2, -1}),
                   target = to.movedim({rows, columns}, {-2, -1});
  const BatchLayout layout(BatchLayout::Items::kMatrices, {&source, &target});
  with_active_isa([&]<Isa isa>() { copy_matrices<isa>(layout, target.size(-1)); });
}

}  // namespace tsa::cpu
