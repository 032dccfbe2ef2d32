// The triangular ops, up to the point where a back end takes over.
//
// Both sides, transposition and vectors are reduced here, by strides, to a matrix on the left. A
// back end sees views with any strides, whose batch axes broadcast to those of `out`. They are in
// the compute type, unless it takes half triangles. It is not called for an empty output.
#pragma once

#include <ATen/core/Tensor.h>

#include "csrc/library.h"

namespace tsa::triangular {

// out = alpha T b, or alpha T^-1 b, where T is one triangle of a.
struct Problem {
  const char* op;
  at::Tensor a;       // [*, m, m]
  at::Tensor b, out;  // [*, m, n]; out or its transpose is contiguous
  bool solve, upper, unit;
  at::Scalar alpha;
};

// out = one triangle of u v^T, and zeros. A strict triangle leaves out the diagonal.
struct TriangleProduct {
  at::Tensor u, v;  // [*, m, depth], with depth > 0
  at::Tensor out;   // [*, m, m], contiguous
  bool upper, strict;
};

struct Backend {
  void (*apply)(const Problem&);
  void (*triangle_product)(const TriangleProduct&);
  Copy copy = copy_with_torch;
  // With one column, widening `a` would cost more than the op.
  bool takes_half_triangles = false;
};

// Registers trmm, triangular_solve and _triangle_product. Meta has no back end.
C10_EXPORT void register_ops(torch::Library& library, const Backend* backend);

}  // namespace tsa::triangular
