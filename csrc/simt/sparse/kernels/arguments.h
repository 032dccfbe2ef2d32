// The sparse kernels' arguments. Plain C++, shared with the torch side.
//
// The entries and the row ends of a pattern, in their order, are cut into tiles of equal work. A
// row may span any number of tiles. Each kernel checks the indices that it reads, and stays within
// its arrays even if the pattern is malformed.
#pragma once

#include "csrc/simt/kernels/arguments.h"

namespace tsa::simt {

struct TiledPattern {
  uint64_t crow, col;
  uint64_t bounds;  // [tiles + 1], int64: how many rows end before each tile
  int64_t rows, columns, nnz, tiles;
  int32_t tile_work;
  bool has_long_indices;
};

struct SplitArgs {
  static constexpr int kThreads = 256;
  TiledPattern pattern;
};

// Members have the names of csrc/sparse/product_ops.h. A tile writes the rows that end in it, and
// its part of the next row to `carries`, [groups, tiles, width].
struct ProductArgs {
  static constexpr int kThreads = 512;
  TiledPattern pattern;
  uint64_t values, order, x, out, carries;  // `order` may be 0
  int64_t groups, width;
  Dtype dtype;  // of the values
  bool x_is_shared;
};

// A block of `multiply_narrow` holds the products of a tile on chip.
constexpr int narrow_tile_work(int element_bytes) {
  return ProductArgs::kThreads * (element_bytes <= 8 ? 8 : 4);
}

struct SampleArgs {
  static constexpr int kThreads = 512;
  TiledPattern pattern;
  uint64_t a, b, out;
  int64_t groups, depth;
  int32_t team;  // threads for each entry: a power of two, up to a warp
  Dtype dtype;
};

struct EntryRowArgs {
  static constexpr int kThreads = 512;
  TiledPattern pattern;
  uint64_t out;  // [nnz], in the pattern's type
};

void split_tiles(const SplitArgs&, Grid);         // a thread for each bound
void multiply_narrow(const ProductArgs&, Grid);   // a full block for each carry
void multiply_wide(const ProductArgs&, Grid);     // a thread for each carry
void add_carries(const ProductArgs&, Grid);       // likewise
void sample_entries(const SampleArgs&, Grid);     // a warp for each group and tile
void find_entry_rows(const EntryRowArgs&, Grid);  // a warp for each tile

}  // namespace tsa::simt
