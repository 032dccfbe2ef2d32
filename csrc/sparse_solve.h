// The sparse triangular solve, up to the point where a back end takes over.
//
// Operands are as in csrc/sparse.h: contiguous and, the values too, in the compute type. A back end
// is not called for an empty output.
#pragma once

#include "csrc/sparse.h"

namespace tsa::sparse {

// out[g] = T[g]^-1 x[g]. The indices are int32, on the device, and come from `_schedule_solve`, so
// they need no checks.
//
// `pattern` lists the rows of T in the order in which they can be solved: its row i is row rows[i]
// of T, and its columns are those of T. Unless `unit`, each row ends with its one diagonal entry.
// Entry p has the value values[g, order[p]]. Other values, of values.size(-1), are never used.
//
// The rows from levels[l] up to levels[l + 1] use only rows of earlier levels, and go from the
// shortest to the longest, counting all above 63 entries as equal. On an accelerator there are as
// few levels as the matrix allows.
struct Solve : Product {
  at::Tensor rows, levels;
  bool unit;
};

// The inverse of `rows`.
C10_EXPORT at::Tensor places_of_rows(const Solve& solve);

struct SolveBackend {
  void (*solve)(const Solve&);
  Copy copy = copy_with_torch;
};

// Registers _scheduled_solve. Meta has no back end.
C10_EXPORT void register_solve(torch::Library& library, const SolveBackend* backend);

}  // namespace tsa::sparse
