// The sparse triangular solve's arguments. Plain C++, shared with the torch side.
#pragma once

#include "csrc/portable/sparse_split.h"
#include "csrc/simt/kernels/arguments.h"

namespace tsa::simt {

// Members have the names of csrc/sparse/solve_ops.h.
struct LevelArgs {
  static constexpr int kThreads = 512;
  static constexpr int kTermBytes = 16384;  // on chip, for a tile's entries times its columns
  static constexpr int kLeastTileWork = 256;

  uint64_t levels, rows, places, crow, col, order, values, x, out;
  int64_t groups, width, size, value_count;
  int64_t slabs;  // of 2^shift columns
  SolveSplit split;
  int32_t shift;
  Dtype dtype;
  bool unit, x_is_shared;
};

void solve_levels(const LevelArgs&, Grid);  // a block for each group, slab and part

}  // namespace tsa::simt
