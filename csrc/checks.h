// Argument checks that the op families share. All of them accept symbolic sizes.
#pragma once

#include <ATen/core/Tensor.h>

namespace tsa {

struct Argument {
  const char* name;
  const at::Tensor& tensor;
};

// The dtype as Python spells it, such as "torch.float32".
std::string dtype_name(at::ScalarType dtype);

// Checks that both were given, and that `argument` has the device and the dtype of `reference`.
void check_same_kind(const char* op, const Argument& argument, const Argument& reference);

// Checks that the argument's device computes in its dtype, which must be floating or complex.
void check_floating(const char* op, const Argument& argument);

// The size that two sizes broadcast to, if they do.
std::optional<c10::SymInt> broadcast_size(const c10::SymInt& a, const c10::SymInt& b);

}  // namespace tsa
