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

// These also check that both were given.
void check_same_device(const char* op, const Argument& argument, const Argument& reference);
void check_same_kind(const char* op, const Argument& argument, const Argument& reference);

// Checks that the argument's device computes in its dtype, which must be floating or complex.
void check_floating(const char* op, const Argument& argument, const char* other_choices = "");

// Checks that `dtype` can be scaled by the scalar.
void check_scalar(const char* op, const char* name, const at::Scalar& scalar, at::ScalarType dtype);

// Sizes that depend on data are assumed equal, and asserted to be when the graph runs.
inline bool is_expected(const c10::SymInt& size, const c10::SymInt& expected) {
  return size.sym_eq(expected).expect_true(__FILE__, __LINE__);
}

// Checks that the argument has shape [*, sizes...].
void check_last_sizes(const char* op, const Argument& argument, c10::SymIntArrayRef sizes,
                      const char* reason);

// The size that two sizes broadcast to, if they do.
std::optional<c10::SymInt> broadcast_size(const c10::SymInt& a, const c10::SymInt& b);

// Broadcasts `batch` with the axes of the argument that come before its last `own_axes`.
void broadcast_batch(const char* op, const Argument& argument, int64_t own_axes,
                     c10::SymDimVector& batch);

}  // namespace tsa
