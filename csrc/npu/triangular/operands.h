// Describes tensors of matrices to the triangular kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include "ascend_kernels/triangular/tiling.h"

namespace tsa::npu {

// The same matrices with contiguous rows or columns, copied only if they have neither. Expanded
// batch axes shrink to size 1, so that a shared matrix is never copied many times.
at::Tensor with_contiguous_lines(const at::Tensor& matrices);

// The batch axes of one launch: those of `full`, against which its other operands broadcast.
class MatrixAxes {
 public:
  MatrixAxes(const char* op, const at::Tensor& full);

  const ascend::BatchShape& shape() const { return shape_; }

  // The layout of the block that starts at this row and column. The tensor must have contiguous
  // rows or columns.
  ascend::MatrixLayout layout(const at::Tensor& matrices, int64_t row = 0,
                              int64_t column = 0) const;

 private:
  ascend::BatchShape shape_{{}, 1, 0};
  int64_t dims_[ascend::kMaxBatchAxes];  // counted from the end
};

}  // namespace tsa::npu
