// Entry point of the sparse triangular solve in vector code.
#pragma once

#include "ascend_kernels/sparse/tiling.h"

namespace tsa::ascend {

// A lower triangle whose rows are sorted by level. Unless `unit`, each ends with its diagonal.
struct SolveShape {
  int32_t rows, nnz, levels;
  bool unit;
  int64_t groups, width;
};

// Solves in place for y, which is float32 [groups, width, rows]. `values` is [groups, nnz].
extern "C" void tsa_solve_levels(void* levels, void* crow, void* col, void* values, void* y,
                                 SolveShape shape, Device device, void* stream);

}  // namespace tsa::ascend
