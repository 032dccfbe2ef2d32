// Cuts a pattern into tiles, and finds the row of each entry.
#include "csrc/simt/sparse/kernels/tiles.h"

namespace tsa::simt {

// Finds each tile's first row by binary search. Even if crow is malformed and decreases, that never
// gives a later tile an earlier row.
template <class Index>
struct SplitTiles : Kernel<SplitArgs> {
  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    TSA_ARGUMENT TiledPattern& pattern = args.pattern;
    TSA_GLOBAL const Index* crow = array_at<Index>(pattern.crow);
    for (int64_t tile = thread_in_grid(); tile <= pattern.tiles; tile += threads_in_grid()) {
      const int64_t work = tile * pattern.tile_work;
      int64_t low = tile == pattern.tiles ? pattern.rows : 0, high = tile == 0 ? 0 : pattern.rows;
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        const bool has_ended = crow[middle + 1] < work - middle;
        low = has_ended ? middle + 1 : low;
        high = has_ended ? high : middle;
      }
      array_at<int64_t>(pattern.bounds)[tile] = low;
    }
    if (thread_in_grid() == 0) stop_unless(crow[0] == 0 && crow[pattern.rows] == pattern.nnz);
  }
};

template <class Index>
struct FindEntryRows : Kernel<EntryRowArgs> {
  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int lane = threadIdx.x % kWarp;
    for (int64_t index = thread_in_grid() / kWarp; index < args.pattern.tiles;
         index += threads_in_grid() / kWarp) {
      Tile<Index> tile = Tile<Index>::of(args.pattern, index);
      for (int row = lane; row < tile.ends; row += kWarp) tile.check_row(row);
      for (int entry = lane, row = 0; entry < tile.entries; entry += kWarp) {
        tile.column_of(entry);
        row = tile.row_of(entry, row);
        array_at<Index>(args.out)[tile.first_entry + entry] = tile.first_row + row;
      }
      stop_unless(tile.is_sound);
    }
  }
};

void split_tiles(const SplitArgs& args, Grid grid) {
  with_index_type(args.pattern.has_long_indices,
                  [&](auto* index) { launch<SplitTiles<Pointee<decltype(index)>>>(args, grid); });
}

void find_entry_rows(const EntryRowArgs& args, Grid grid) {
  with_index_type(args.pattern.has_long_indices, [&](auto* index) {
    launch<FindEntryRows<Pointee<decltype(index)>>>(args, grid);
  });
}

}  // namespace tsa::simt
