// The triangular ops, up to the point where a back end takes over.
//
// A triangle on the right, a transposed one and a vector b are all turned here, by changing
// strides, into one case: a triangle on the left of a matrix. A back end sees views with any
// strides, whose batch axes broadcast to those of `out`. They are in the compute type, except as
// `takes_half_triangles` says. A back end is not called for an empty output.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/core/library.h"

namespace tsa::triangular {

// out = alpha T b, or alpha T^-1 b, where T is one triangle of a.
struct Problem {
  const char* op;
  at::Tensor a;       // [*, m, m]
  at::Tensor b, out;  // [*, m, n]; out or its transpose is contiguous
  bool solve, upper, unit;
  at::Scalar alpha;
};

// out = u v^T in one triangle, and zeros in the other. A strict triangle leaves out the diagonal.
struct TriangleProduct {
  at::Tensor u, v;  // [*, m, depth], with depth > 0
  at::Tensor out;   // [*, m, m], contiguous
  bool upper, strict;
};

struct Backend {
  void (*apply)(const Problem&);
  void (*triangle_product)(const TriangleProduct&);
  Copy copy = copy_with_torch;
  // If set, `apply` gets `a` in its own dtype, which may be a half type. When b has one column,
  // converting all of `a` first would cost more than the op.
  bool takes_half_triangles = false;
};

// Registers trmm, triangular_solve and _triangle_product. For Meta, `backend` is null.
C10_EXPORT void register_ops(torch::Library& library, const Backend* backend);

}  // namespace tsa::triangular
