// One tile of a pattern, as a thread sees it.
#pragma once

#include "csrc/simt/kernels/common.h"
#include "csrc/simt/sparse/kernels/arguments.h"

namespace tsa::simt {

// Rows and entries are numbered from the tile's first. Rows 0 to `ends` - 1 end in the tile, and
// row `ends` has the entries that are left. A malformed pattern only clears `is_sound`, for the
// kernel to test at the end, so that loads need no branches between them.
template <class Index>
struct Tile {
  TSA_GLOBAL const Index *crow, *col;
  int64_t first_row, first_entry, columns;
  int ends, entries;
  bool is_sound;

  static TSA_KERNEL_FN Tile of(TSA_ARGUMENT TiledPattern& pattern, int64_t index) {
    TSA_GLOBAL const int64_t* bounds = array_at<int64_t>(pattern.bounds);
    const int64_t first_row = bounds[index], end_row = bounds[index + 1];
    const int64_t start = index * pattern.tile_work;
    const int64_t first = start - first_row;
    const int64_t end = lesser(start + pattern.tile_work, pattern.rows + pattern.nnz) - end_row;
    const bool is_sound = 0 <= first && first <= end && end <= pattern.nnz;
    return {array_at<Index>(pattern.crow) + first_row,
            array_at<Index>(pattern.col) + first,
            first_row,
            first,
            pattern.columns,
            is_sound ? static_cast<int>(end_row - first_row) : 0,
            is_sound ? static_cast<int>(end - first) : 0,
            is_sound};
  }

  // Where a row's entries end, for a row from -1 on.
  TSA_KERNEL_FN int end_of(int row) const {
    if (row < 0 || row >= ends) return row < 0 ? 0 : entries;
    const int64_t end = crow[row + 1];
    return static_cast<int>(lesser(greater(end, first_entry) - first_entry, int64_t{entries}));
  }

  TSA_KERNEL_FN void check_row(int row) {
    if (row >= ends) return;
    const int64_t begin = crow[row], end = crow[row + 1];
    is_sound &= begin <= end;
  }

  // The entry's column, or -1 if the tile has no such entry or the matrix no such column.
  TSA_KERNEL_FN Index column_of(int entry) {
    Index column = -1;
    if (entry < entries) column = col[entry];
    const bool exists = is_within(column, columns);
    is_sound &= exists || entry >= entries;
    return exists ? column : -1;
  }

  // The row of an entry, by binary search. The caller knows that it is not before row `low`.
  TSA_KERNEL_FN int row_of(int entry, int low) const {
    for (int high = ends; low < high;) {
      const int middle = (low + high) / 2;
      const bool is_later = crow[middle + 1] <= first_entry + entry;
      low = is_later ? middle + 1 : low;
      high = is_later ? high : middle;
    }
    return low;
  }
};

}  // namespace tsa::simt
