// A CSR pattern as raw arrays, and how its rows are checked and shared among threads.
#pragma once

#include <algorithm>

#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {

template <class Index>
struct CsrArrays {
  const char* op;
  const Index *crow, *col;
  int64_t rows, columns, nnz;

  // Rows and entries both take time, so work is counted in their sum.
  int64_t work() const { return rows + nnz; }

  // The first row of share `part` of `parts`. It is in range even if crow is malformed.
  int64_t first_row_of(int64_t part, int64_t parts) const {
    return part == parts ? rows : row_at(work() * part / parts, 0, rows);
  }

  // Calls `visit(first_row, end_row)` on blocks of rows, and checks each block just before. The
  // check is vectorised, and leaves the block in cache for loops that then need no checks.
  template <class Visit>
  void for_each_block(int64_t first, int64_t end, const Visit& visit) const {
    if (crow[0] != 0 || crow[rows] != nnz) fail();
    while (first < end) {
      const int64_t last = row_at(first + bounded(crow[first]) + tuning::kCheckedBlockWork,
                                  first + 1, std::min(end, first + tuning::kCheckedBlockWork));
      if (!is_well_formed(first, last)) fail();
      visit(first, last);
      if (last < end) stop_if_interrupted();
      first = last;
    }
  }

 private:
  int64_t bounded(int64_t offset) const { return std::clamp<int64_t>(offset, 0, nnz); }

  int64_t row_at(int64_t work, int64_t low, int64_t high) const {
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      const bool is_before = middle + bounded(crow[middle]) < work;
      low = is_before ? middle + 1 : low;
      high = is_before ? high : middle;
    }
    return low;
  }

  bool is_well_formed(int64_t first, int64_t end) const {
    using Unsigned = std::make_unsigned_t<Index>;
    Index decreases = 0;
    for (int64_t row = first; row < end; ++row) decreases |= crow[row] > crow[row + 1];
    const int64_t begin = crow[first], stop = crow[end];
    if (decreases || begin < 0 || stop > nnz) return false;
    Unsigned largest = 0;
    for (int64_t p = begin; p < stop; ++p) largest = std::max<Unsigned>(largest, col[p]);
    return begin == stop || (Index(largest) >= 0 && Index(largest) < columns);
  }

  // Names the first fault.
  [[noreturn, gnu::cold]] void fail() const {
    TORCH_CHECK_VALUE(crow[0] == 0, op, ": crow[0] is ", crow[0], "; it must be 0");
    for (int64_t row = 0; row < rows; ++row) {
      TORCH_CHECK_VALUE(crow[row] <= crow[row + 1], op, ": crow[", row + 1, "] is ", crow[row + 1],
                        " after ", crow[row], "; crow must not decrease");
    }
    TORCH_CHECK_VALUE(crow[rows] == nnz, op, ": crow ends at ", crow[rows], " but col has ", nnz,
                      " entries; they must be equal");
    const Index* bad = std::find_if(col, col + nnz, [&](Index j) { return j < 0 || j >= columns; });
    TORCH_CHECK_VALUE(bad == col + nnz, op, ": col[", bad - col, "] is ", *bad,
                      "; it must be in [0, ", columns, ")");
    TORCH_CHECK(false, op, ": the pattern changed while it was being read");
  }
};

// How many threads are worth waking for about `work` multiply-adds.
inline int64_t threads_for(int64_t work) {
  return std::clamp<int64_t>(work / tuning::kSparseWorkPerThread, 1, at::get_num_threads());
}

// Calls `run(part)` for each part, in parallel.
template <class Run>
void for_each_part(int64_t parts, const Run& run) {
  parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) run(part);
  });
}

}  // namespace tsa::cpu
