#include "csrc/checks.h"

namespace tsa {

std::string dtype_name(at::ScalarType dtype) {
  return c10::str("torch.", c10::getDtypeNames(dtype).first);
}

void check_same_kind(const char* op, const Argument& argument, const Argument& reference) {
  for (const Argument& given : {argument, reference}) {
    TORCH_CHECK_VALUE(given.tensor.defined(), op, ": ", given.name,
                      " is None; it must be a tensor");
  }
  const at::Tensor &actual = argument.tensor, &expected = reference.tensor;
  TORCH_CHECK_VALUE(actual.device() == expected.device(), op, ": ", argument.name, " is on ",
                    actual.device(), " but ", reference.name, " is on ", expected.device(),
                    "; they must be on one device");
  TORCH_CHECK_TYPE(actual.scalar_type() == expected.scalar_type(), op, ": ", argument.name,
                   " has dtype ", dtype_name(actual.scalar_type()), " but ", reference.name,
                   " has ", dtype_name(expected.scalar_type()), "; they must have one dtype");
}

void check_floating(const char* op, const Argument& argument) {
  const at::ScalarType dtype = argument.tensor.scalar_type();
  const bool on_npu = argument.tensor.is_privateuseone();
  const bool is_narrow = dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16;
  const bool is_wide =
      dtype == at::kDouble || dtype == at::kComplexFloat || dtype == at::kComplexDouble;
  TORCH_CHECK_NOT_IMPLEMENTED(is_narrow || (is_wide && !on_npu), op, ": ", argument.name,
                              " has dtype ", dtype_name(dtype), "; ",
                              on_npu ? "on the NPU it must be float32"
                                     : "it must be float32, float64, complex64, complex128",
                              ", float16 or bfloat16");
}

std::optional<c10::SymInt> broadcast_size(const c10::SymInt& a, const c10::SymInt& b) {
  if (TORCH_GUARD_OR_FALSE(a.sym_eq(1))) return b;
  if (TORCH_GUARD_OR_FALSE(b.sym_eq(1)) || a.sym_eq(b).expect_true(__FILE__, __LINE__)) return a;
  return std::nullopt;
}

}  // namespace tsa
