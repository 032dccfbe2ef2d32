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

// Defines an op whose derivatives are written in Python, and its twin `_differentiate_<name>`. The
// twin takes the op's output (None if not yet computed) and then its arguments, and attaches the
// derivatives to that output. Calls that need no derivative never leave C++.
void define_differentiable(torch::Library& library, const std::string& schema);

// Defines an op whose result has no derivatives, whatever its arguments have.
void define_constant(torch::Library& library, const std::string& schema);

// A copy that may change the layout or the dtype. A back end can supply a faster one than torch's.
using Copy = void (*)(const at::Tensor& from, const at::Tensor& to);
inline void copy_with_torch(const at::Tensor& from, const at::Tensor& to) { to.copy_(from); }

// Returns a contiguous tensor of `dtype`: the tensor itself if it already is one, or else a copy.
at::Tensor dense_as(Copy copy, const at::Tensor& tensor, at::ScalarType dtype);

// Converts matrices to their compute type (float32 for the half types), keeping the order of their
// axes in memory. A matrix that is expanded over a batch is converted once and expanded again.
at::Tensor widened(Copy copy, const at::Tensor& tensor);

}  // namespace tsa
