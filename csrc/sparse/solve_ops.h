// The sparse triangular solve, up to the point where a back end takes over.
//
// Operands are contiguous and in the compute type, as in csrc/sparse/product_ops.h, but here the
// values are converted too. A back end is not called for an empty output.
#pragma once

#include "csrc/sparse/product_ops.h"

namespace tsa::sparse {

// out[g] = T[g]^-1 x[g]. The indices are int32, on the device, and come from `_find_levels`, so
// they need no checks.
//
// `pattern` lists the rows of T in the order in which they can be solved: its row i is row rows[i]
// of T, and its columns are those of T. Unless `unit`, each row ends with its one diagonal entry.
// Entry p has the value values[g, order[p]]. `values` belongs to the whole matrix, so it may have
// more entries than the triangle; those are never used.
//
// The rows from levels[l] up to levels[l + 1] use only rows of earlier levels, and go from the
// shortest to the longest, counting all above 63 entries as equal. On an accelerator there are as
// few levels as the matrix allows.
//
// On the CPU, `rows` and `levels` may be undefined. `pattern` is then the whole matrix, with sorted
// rows, `upper` names its triangle, and an undefined `order` is the identity.
struct Solve : Product {
  at::Tensor rows, levels;
  bool upper, unit;
};

// For each row of T, its place in the order of solving: the inverse of the permutation `rows`.
C10_EXPORT at::Tensor places_of_rows(const Solve& solve);

struct SolveBackend {
  void (*solve)(const Solve&);
  Copy copy = copy_with_torch;
};

// Registers _sparse_solve. For the Meta device `backend` is null.
C10_EXPORT void register_solve(torch::Library& library, const SolveBackend* backend);

}  // namespace tsa::sparse
