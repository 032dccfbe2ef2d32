#include "csrc/npu/triangular/operands.h"

#include "csrc/npu/launch.h"

namespace tsa::npu {
namespace {

// Whether lines along one of the last two axes are contiguous and do not overlap.
bool has_lines(const at::Tensor& matrices, int64_t along) {
  const int64_t across = -3 - along;
  return (matrices.size(along) == 1 || matrices.stride(along) == 1) &&
         (matrices.size(across) == 1 || matrices.stride(across) >= matrices.size(along));
}

}  // namespace

at::Tensor with_contiguous_lines(const at::Tensor& matrices) {
  at::Tensor distinct = in_plain_format(matrices);
  for (int64_t dim = 0; dim < distinct.dim() - 2; ++dim) {
    if (distinct.stride(dim) == 0) distinct = distinct.narrow(dim, 0, 1);
  }
  return has_lines(distinct, -1) || has_lines(distinct, -2) ? distinct : distinct.contiguous();
}

MatrixAxes::MatrixAxes(const char* op, const at::Tensor& full) {
  for (int64_t dim = -3; dim >= -full.dim(); --dim) {
    if (full.size(dim) == 1) continue;
    TORCH_CHECK_NOT_IMPLEMENTED(shape_.axes < ascend::kMaxBatchAxes, op, ": the batch has shape ",
                                full.sizes().slice(0, full.dim() - 2), "; on the NPU at most ",
                                ascend::kMaxBatchAxes, " of its axes may be longer than 1");
    dims_[shape_.axes] = dim;
    shape_.sizes[shape_.axes++] = full.size(dim);
    shape_.matrices *= full.size(dim);
  }
}

ascend::MatrixLayout MatrixAxes::layout(const at::Tensor& matrices, int64_t row,
                                        int64_t column) const {
  ascend::MatrixLayout layout{};
  // A single row or column counts as both row-major and column-major. The choice here makes it one
  // long line, which copies faster than many short ones.
  layout.column_major =
      !has_lines(matrices, -1) || (matrices.size(-1) == 1 && has_lines(matrices, -2));
  const int64_t across = layout.column_major ? -1 : -2;
  layout.pitch = matrices.size(across) > 1 ? matrices.stride(across) : matrices.size(-3 - across);
  layout.origin = row * matrices.stride(-2) + column * matrices.stride(-1);
  layout.extent = 1;
  for (int64_t dim = 0; dim < matrices.dim(); ++dim) {
    layout.extent += (matrices.size(dim) - 1) * matrices.stride(dim);
  }
  for (int32_t axis = 0; axis < shape_.axes; ++axis) {
    const bool is_shared = dims_[axis] < -matrices.dim() || matrices.size(dims_[axis]) == 1;
    layout.batch_strides[axis] = is_shared ? 0 : matrices.stride(dims_[axis]);
  }
  return layout;
}

}  // namespace tsa::npu
