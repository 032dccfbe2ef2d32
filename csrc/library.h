// What the op families share when they define their ops.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <string>

namespace tsa {

// Defines an op whose derivatives are written in Python, and its twin `_differentiate_<name>`,
// which carries them. Calls that need no derivative never leave C++.
void define_differentiable(torch::Library& library, const std::string& schema);

inline at::Tensor dense_as(const at::Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return tensor.contiguous();
  return tensor.to(dtype, /*non_blocking=*/false, /*copy=*/false, at::MemoryFormat::Contiguous);
}

}  // namespace tsa
