// The banded family's argument checks. Each returns the op's output, allocated but not filled.
// Operands are [m, *batch]; an output is dense, with its axes in the memory order of the last one.
#pragma once

#include <ATen/core/Tensor.h>

namespace tsa::banded {

C10_EXPORT at::Tensor check_gpsv(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                                 const at::Tensor& du, const at::Tensor& dw, const at::Tensor& b,
                                 int64_t algo);

// The op gives out[j, i] = -u[i] * v[i + offsets[j]], and 0 where that lies outside the matrix.
// These are the bands of -u v^T, which is the gradient of a solve with respect to its matrix.
C10_EXPORT at::Tensor check_band_gradients(const at::Tensor& u, const at::Tensor& v,
                                           at::IntArrayRef offsets);

}  // namespace tsa::banded
