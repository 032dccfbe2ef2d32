// What the op families share when they define their ops.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <string>
#include <vector>

namespace tsa {

// Defines an op. Before it hands a call to a tensor subclass or a tracer, it runs
// `_prepare_python`, which sets up whatever would be too costly or too intrusive to set up at
// import.
void define_op(torch::Library& library, const std::string& schema,
               const std::vector<at::Tag>& tags = {});

// Defines an op whose derivatives are written in Python, and its twin `_differentiate_<name>`,
// which takes the output, or None, before the arguments, and attaches them. Calls that need no
// derivative never leave C++.
void define_differentiable(torch::Library& library, const std::string& schema);

// Changes a layout or a dtype. A back end may know better than torch.
using Copy = void (*)(const at::Tensor& from, const at::Tensor& to);
inline void copy_with_torch(const at::Tensor& from, const at::Tensor& to) { to.copy_(from); }

// The tensor as a contiguous one of `dtype`, which may be itself.
at::Tensor dense_as(Copy copy, const at::Tensor& tensor, at::ScalarType dtype);

// Matrices in the type that they compute in, with their axes in the same order. One that a batch
// shares stays shared.
at::Tensor widened(Copy copy, const at::Tensor& tensor);

}  // namespace tsa
