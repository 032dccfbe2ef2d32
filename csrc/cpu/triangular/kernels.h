// The CPU's triangular kernels. The flags mean what they do in csrc/triangular/ops.h.
#pragma once

#include <c10/util/complex.h>

#include "csrc/core/batch_layout.h"
#include "csrc/cpu/isa.h"

namespace tsa::cpu {

struct TriangularOptions {
  bool solve, upper, unit;
  c10::complex<double> alpha;
};

// Operands: a, b and out, the last two with `columns` columns.
template <Isa>
void triangular_apply(const BatchLayout& layout, int64_t columns, const TriangularOptions& options);

// The same with one column. `a` is dense along its rows or its columns, and may be of a half type.
template <Isa>
void triangular_vector(const BatchLayout& layout, const TriangularOptions& options);

// Operands: u, v and out.
template <Isa>
void triangle_product(const BatchLayout& layout, int64_t depth, bool upper, bool strict);

}  // namespace tsa::cpu
