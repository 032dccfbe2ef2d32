// The CPU's sparse triangular solve, on raw arrays. The fields are those of
// csrc/sparse/solve_ops.h.
#pragma once

#include <c10/core/ScalarType.h>

#include "csrc/cpu/isa.h"

namespace tsa::cpu {

struct SparseSolve {
  const int32_t *rows, *crow, *col, *order;
  bool unit;
  at::ScalarType dtype;
  const void *values, *b;
  void* x;
  int64_t m, nnz, groups, width;
  bool b_is_shared;
};

template <Isa>
void sparse_solve(const SparseSolve& solve);

}  // namespace tsa::cpu
