// Tiling and entry points of the sparse kernels. Operands are contiguous, and indices are int32.
#pragma once

#include <algorithm>

#include "ascend_kernels/common/device.h"

namespace tsa::ascend {

// A tile is a stretch of the entries and row ends, taken in order. A row may span many tiles.
constexpr int32_t kRowWork = 4;  // a row end costs as much work as this many entries
constexpr int32_t kTileWork = 4000;
constexpr int32_t kTileEntries = 4096, kTileRows = kTileEntries / kRowWork;  // buffer sizes
constexpr int32_t kSampleTileEntries = 3072;

// How many elements of a dense vector a core holds in UB at once: its window (window.h).
constexpr int32_t kWindowWords = 14336;

// A packed tile lists the runs of x that fill its window, as pairs (first column, length) up to
// the first length of 0. Each run starts on a block. If the tile has any, its columns have been
// replaced by byte offsets into the window.
constexpr int32_t kTileRuns = 32;

struct SparseShape {
  int32_t rows, columns, nnz, tiles;
  int64_t groups, width;  // for `sample`, the width is the depth
  bool x_is_shared;
};

struct TiledPattern {
  void *crow, *col;
  void* bounds;  // [tiles + 1, 2]: the row and the entry at which each tile starts
  void* runs;    // [tiles, kTileRuns, 2], or null
};

// Gives every core the same number of tiles, unless the tiles would then be under a quarter full.
inline int32_t count_tiles(const Device& device, int64_t work, int64_t tile_work) {
  const int64_t round = device.vector_cores * tile_work;
  return std::max<int64_t>(
      1, std::min((work + round - 1) / round * device.vector_cores, 4 * work / tile_work));
}

// A wide dense operand is fetched one row for each entry. A narrow one goes through the window, one
// column at a time. That stops paying at a smaller width if a column takes many windows.
inline bool is_wide(const SparseShape& shape) {
  return shape.width >= (shape.columns <= 4 * kWindowWords ? 32 : 8);
}

inline int32_t cores_for(const Device& device, const SparseShape& shape) {
  return std::min(device.vector_cores, shape.groups * shape.tiles);
}

extern "C" {

// These two take a shape with one group.
void tsa_split_tiles(void* crow, void* bounds, SparseShape shape, Device device, void* stream);

// Checks the whole pattern, and writes the row of each entry.
void tsa_entry_rows(TiledPattern pattern, void* rows, SparseShape shape, Device device,
                    void* stream);

// x and out are [groups, width, *] for the first and [groups, *, width] for the second. Each tile
// writes the rows that end in it, and leaves its part of the next in carries[group, tile, :].
void tsa_multiply_narrow(TiledPattern pattern, void* values, Dtype dtype, void* x, void* out,
                         void* carries, SparseShape shape, Device device, void* stream);
void tsa_multiply_wide(TiledPattern pattern, void* values, Dtype dtype, void* x, void* out,
                       void* carries, SparseShape shape, Device device, void* stream);

// Completes out, which is [groups, rows, width].
void tsa_add_carries(void* bounds, void* carries, void* out, Dtype dtype, SparseShape shape,
                     Device device, void* stream);

// a and b are [groups, *, depth] if the shape is wide, and otherwise [groups, depth, *].
void tsa_sample(void* row, void* col, void* a, void* b, void* out, SparseShape shape, Device device,
                void* stream);
}

}  // namespace tsa::ascend
