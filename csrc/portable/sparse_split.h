// How the cores of an accelerator share a sparse triangular solve. Each takes some columns of one
// system through the levels of a launch, so none waits for another.
#pragma once

#include <cstdint>

namespace tsa {

constexpr int32_t kSolveRowWork = 4;  // a row costs as much work as this many entries

struct SolveSplit {
  int32_t first_level, end_level;
  int32_t parts;  // how many cores share the rows; above 1 only if the launch has one level
  int32_t tile_work;

  // The split of the first launch, for the host. Cores can wait for one another only between
  // launches, so sharing rows takes a launch for each level, and pays only if the levels are few.
  static SolveSplit first(int32_t rows, int32_t nnz, int32_t levels, int32_t tile_work,
                          int64_t cores_per_task) {
    constexpr int32_t kMostLaunches = 8;
    const int64_t tiles = (nnz + int64_t{kSolveRowWork} * rows) / tile_work / levels;
    const int32_t parts = tiles < cores_per_task ? tiles : cores_per_task;
    if (levels > kMostLaunches || parts < 2) return {0, levels, 1, tile_work};
    return {0, 1, parts, tile_work};
  }

  SolveSplit next() const { return {end_level, end_level + 1, parts, tile_work}; }
};

}  // namespace tsa
