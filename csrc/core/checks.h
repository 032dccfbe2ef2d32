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

// These also check that neither tensor is None. The same kind is the same device and dtype.
void check_same_device(const char* op, const Argument& argument, const Argument& reference);
void check_same_kind(const char* op, const Argument& argument, const Argument& reference);

// Checks that the argument's device computes in its dtype, which must be floating or complex.
void check_floating(const char* op, const Argument& argument, const char* other_choices = "");

// Checks that the scalar can multiply numbers of `dtype`: it must be real for a real dtype, and a
// whole number for int32.
void check_scalar(const char* op, const char* name, const at::Scalar& scalar, at::ScalarType dtype);

// Whether two sizes are equal. If tracing cannot tell, because a size depends on data, this returns
// true and makes the graph assert it at run time.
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
