// Transposes a CSR pattern on the CPU.
#pragma once

#include "csrc/cpu/memory.h"
#include "csrc/cpu/sparse/csr.h"

namespace tsa::cpu {

// A stable counting sort of the entries by column. torch's own sort is several times slower.
// `order` may be null.
template <class Index, class Out>
void transpose_pattern(const CsrArrays<Index>& pattern, Out* crow_t, Out* col_t,
                       std::type_identity_t<Out*> order) {
  const int64_t columns = pattern.columns;
  // Each part needs a counter for every column, so there are few enough parts for the counters not
  // to outnumber the entries by much.
  const int64_t parts = std::min(threads_for(pattern.work()), pattern.nnz / (columns + 1) + 1);
  const Buffer<Out> counts(parts * columns);

  for_each_part(parts, [&](int64_t part) {
    Out* count = counts.get() + part * columns;
    std::fill_n(count, columns, 0);
    pattern.for_each_block(pattern.first_row_of(part, parts), pattern.first_row_of(part + 1, parts),
                           [&](int64_t first, int64_t end) {
                             const Index* last = pattern.col + pattern.crow[end];
                             for (const Index* j = pattern.col + pattern.crow[first]; j < last; ++j)
                               ++count[*j];
                           });
  });

  Out total = 0;
  for (int64_t column = 0; column < columns; ++column) {
    crow_t[column] = total;
    for (int64_t part = 0; part < parts; ++part) {
      total += std::exchange(counts.get()[part * columns + column], total);
    }
  }
  crow_t[columns] = total;

  constexpr int64_t kLine = 64 / sizeof(Out);
  const bool is_beyond_cache = pattern.nnz > 1 << 17;
  for_each_part(parts, [&](int64_t part) {
    Out* next = counts.get() + part * columns;
    const int64_t end = pattern.first_row_of(part + 1, parts);
    for (int64_t row = pattern.first_row_of(part, parts); row < end; ++row) {
      stop_if_interrupted<256>(row);
      for (int64_t p = pattern.crow[row], last = pattern.crow[row + 1]; p < last; ++p) {
        const Out place = next[pattern.col[p]]++;
        col_t[place] = row;
        if (order) order[place] = p;
        // Too many columns are being filled at once for the hardware prefetcher to follow them.
        if (is_beyond_cache) __builtin_prefetch(col_t + place + kLine, /*write=*/1);
        if (is_beyond_cache && order) __builtin_prefetch(order + place + kLine, /*write=*/1);
      }
    }
  });
}

}  // namespace tsa::cpu
