#include "csrc/core/checks.h"

#include <ATen/core/Formatting.h>

#include "csrc/core/versions.h"

namespace tsa {

std::string dtype_name(at::ScalarType dtype) {
  return c10::str("torch.", c10::getDtypeNames(dtype).first);
}

void check_same_device(const char* op, const Argument& argument, const Argument& reference) {
  for (const Argument& given : {argument, reference}) {
    TORCH_CHECK_VALUE(given.tensor.defined(), op, ": ", given.name,
                      " is None; it must be a tensor");
  }
  const at::Tensor &actual = argument.tensor, &expected = reference.tensor;
  TORCH_CHECK_VALUE(actual.device() == expected.device(), op, ": ", argument.name, " is on ",
                    actual.device(), " but ", reference.name, " is on ", expected.device(),
                    "; they must be on one device");
}

void check_same_kind(const char* op, const Argument& argument, const Argument& reference) {
  check_same_device(op, argument, reference);
  const at::Tensor &actual = argument.tensor, &expected = reference.tensor;
  TORCH_CHECK_TYPE(actual.scalar_type() == expected.scalar_type(), op, ": ", argument.name,
                   " has dtype ", dtype_name(actual.scalar_type()), " but ", reference.name,
                   " has ", dtype_name(expected.scalar_type()),
                   "; they must have one dtype, so convert one with .to(dtype)");
}

void check_floating(const char* op, const Argument& argument, const char* other_choices) {
  const at::ScalarType dtype = argument.tensor.scalar_type();
  const bool on_npu = argument.tensor.is_privateuseone();
  const bool is_narrow = dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
  const bool is_wide =
      dtype == at::kDouble || dtype == at::kComplexFloat || dtype == at::kComplexDouble;
  TORCH_CHECK_NOT_IMPLEMENTED(is_narrow || (is_wide && !on_npu), op, ": ", argument.name,
                              " has dtype ", dtype_name(dtype), "; ",
                              on_npu ? "on the NPU it must be float32"
                                     : "it must be float32, float64, complex64, complex128",
                              ", float16 or bfloat16", other_choices,
                              ", so convert it with .to(dtype)");
}

void check_scalar(const char* op, const char* name, const at::Scalar& scalar,
                  at::ScalarType dtype) {
  if (scalar.isSymbolic()) return;
  TORCH_CHECK_TYPE(!scalar.isComplex() || at::isComplexType(dtype), op, ": ", name, " is ", scalar,
                   "; for ", dtype_name(dtype), " it must be real");
  if (dtype != at::kInt) return;
  const double value = scalar.toDouble();
  TORCH_CHECK_VALUE(value == std::trunc(value) && value >= INT32_MIN && value <= INT32_MAX, op,
                    ": ", name, " is ", value,
                    "; for torch.int32 it must be a whole number in its range");
}

void check_last_sizes(const char* op, const Argument& argument, c10::SymIntArrayRef sizes,
                      const char* reason) {
  const c10::SymIntArrayRef actual = argument.tensor.sym_sizes();
  TORCH_CHECK_VALUE(
      actual.size() >= sizes.size() &&
          std::equal(sizes.begin(), sizes.end(), actual.end() - sizes.size(), is_expected),
      op, ": ", argument.name, " has shape ", actual, "; it must be [*, ", c10::Join(", ", sizes),
      "], ", reason);
}

std::optional<c10::SymInt> broadcast_size(const c10::SymInt& a, const c10::SymInt& b) {
  if (is_known_to_hold(a.sym_eq(1))) return b;
  if (is_known_to_hold(b.sym_eq(1)) || is_expected(a, b)) return a;
  return std::nullopt;
}

void broadcast_batch(const char* op, const Argument& argument, int64_t own_axes,
                     c10::SymDimVector& batch) {
  const c10::SymIntArrayRef sizes = argument.tensor.sym_sizes();
  const size_t batch_ndim = sizes.size() - own_axes;
  if (batch_ndim == 0) return;
  const c10::SymDimVector others = batch;
  if (batch_ndim > batch.size()) batch.insert(batch.begin(), batch_ndim - batch.size(), 1);
  for (size_t axis = 0; axis < batch_ndim; ++axis) {
    c10::SymInt& size = batch[batch.size() - batch_ndim + axis];
    const auto common = broadcast_size(size, sizes[axis]);
    TORCH_CHECK_VALUE(common, op, ": ", argument.name, " has shape ", sizes, "; its batch axes, ",
                      sizes.slice(0, batch_ndim), ", must broadcast with the other arguments', ",
                      c10::SymIntArrayRef(others));
    size = *common;
  }
}

}  // namespace tsa
