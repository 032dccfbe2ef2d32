// Everything in C++ that differs among the supported releases of torch.
#pragma once

#include <ATen/core/enum_tag.h>
#include <c10/core/SymBool.h>
#include <torch/csrc/api/include/torch/version.h>

#define TSA_TORCH_BEFORE(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR < (major) * 100 + (minor))

namespace tsa {

// The tag that makes torch.compile pass an op's inputs with the strides that they had when traced.
#if TSA_TORCH_BEFORE(2, 8)
constexpr at::Tag kKeepsTracedStrides = at::Tag::needs_fixed_stride_order;
#else
constexpr at::Tag kKeepsTracedStrides = at::Tag::needs_exact_strides;
#endif

// A condition on sizes that depend on data, which tracing cannot decide, counts as false.
inline bool is_known_to_hold(const c10::SymBool& condition) {
#if TSA_TORCH_BEFORE(2, 8)
  return condition.has_hint() && condition.guard_bool(__FILE__, __LINE__);
#else
  return TORCH_GUARD_OR_FALSE(condition);
#endif
}

#if TSA_TORCH_BEFORE(2, 9)
// z - x y, rounded once, as later releases have it in at::vec.
template <class Vector>
C10_ALWAYS_INLINE Vector fnmadd(const Vector& x, const Vector& y, const Vector& z) {
  return fmadd(x.neg(), y, z);
}
#endif

}  // namespace tsa
