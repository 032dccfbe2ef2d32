// The patterns of sums and products of SparseMatrix orientations. torch's sort and unique would
// take ten times as long, and for a product need memory for every multiplication.
#include <ATen/Dispatch.h>
#include <torch/library.h>

#include <numeric>
#include <ranges>

#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/csr.h"
#include "csrc/cpu/sparse/oriented.h"
#include "csrc/cpu/sparse/row_queue.h"
#include "csrc/cpu/sparse/transpose_pattern.h"
#include "csrc/sparse/arithmetic_ops.h"

namespace tsa::cpu {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

template <class Index>
bool has_sorted_rows(const Oriented<Index>& pattern) {
  Index descents = 0;
  for (int64_t p = 1; p < pattern.nnz; ++p) descents += pattern.col[p] <= pattern.col[p - 1];
  for (int64_t row = 1; row < pattern.rows; ++row) {
    const int64_t p = pattern.crow[row];
    if (p > pattern.crow[row - 1] && p < pattern.nnz)
      descents -= pattern.col[p] <= pattern.col[p - 1];
  }
  return descents == 0;
}

// A row whose columns increase strictly.
template <class Index>
struct Row {
  const Index *col, *order;
  int64_t first, length;

  Index source(int64_t i) const { return order ? order[i] : first + i; }
};

template <class Index>
class RowSorter {
 public:
  RowSorter(const Oriented<Index>& pattern, bool is_sorted)
      : pattern_(pattern), is_sorted_(is_sorted) {}

  // Sorts a row by column. Of entries that repeat a column, it keeps only the first.
  Row<Index> sorted(int64_t row) {
    const int64_t first = pattern_.crow[row], length = pattern_.crow[row + 1] - first;
    if (is_sorted_) {
      return {pattern_.col + first, pattern_.order ? pattern_.order + first : nullptr, first,
              length};
    }
    entries_.clear(), columns_.clear(), sources_.clear();
    for (int64_t p = first; p < first + length; ++p)
      entries_.emplace_back(pattern_.col[p], pattern_.source(p));
    std::ranges::sort(entries_);
    for (const auto& [column, source] : entries_) {
      if (!columns_.empty() && columns_.back() == column) continue;
      columns_.push_back(column), sources_.push_back(source);
    }
    return {columns_.data(), sources_.data(), 0, std::ssize(columns_)};
  }

  // Gives each repeat that the last call of `sorted` dropped the place of the entry that it kept.
  void place_repeats(Index* places) const {
    for (size_t i = 1; i < entries_.size(); ++i) {
      if (entries_[i].first == entries_[i - 1].first)
        places[entries_[i].second] = places[entries_[i - 1].second];
    }
  }

 private:
  const Oriented<Index> pattern_;
  const bool is_sorted_;
  std::vector<std::pair<Index, Index>> entries_;
  std::vector<Index> columns_, sources_;
};

// Merges two rows, giving their entries places in the sum from `place` on, and returns the next
// free place. The comparisons use sign bits: as bools they would become branches, which mispredict
// half the time.
template <class Index>
int64_t merge_rows(const Row<Index> a, const Row<Index> b, int64_t place, Index* places_a,
                   Index* places_b) {
  int64_t i = 0, j = 0;
  if (a.length == b.length && std::equal(a.col, a.col + a.length, b.col)) {
    for (; i < a.length; ++i) places_a[a.source(i)] = places_b[b.source(i)] = place++;
    return place;
  }
  // Both entries get this place, but only the one in the lesser column advances, or both if the
  // columns are equal. The other's place is overwritten in a later turn.
  for (; i < a.length && j < b.length; ++place) {
    const int64_t left = a.col[i], right = b.col[j];
    places_a[a.source(i)] = places_b[b.source(j)] = place;
    i += uint64_t(left - right - 1) >> 63, j += uint64_t(right - left - 1) >> 63;
  }
  for (; i < a.length; ++i) places_a[a.source(i)] = place++;
  for (; j < b.length; ++j) places_b[b.source(j)] = place++;
  return place;
}

// In a first pass, each thread numbers the entries of its rows from 0. Once all counts are known, a
// second pass adds each thread's offset and fills in the columns and sources.
template <class Index>
std::vector<at::Tensor> sum_pattern(const std::array<Oriented<Index>, 2>& operands,
                                    const std::array<bool, 2>& are_sorted) {
  constexpr at::ScalarType dtype = c10::CppTypeToScalarType<Index>::value;
  const int64_t rows = operands[0].rows;
  const auto work_before = [&](int64_t row) {
    return row + operands[0].crow[row] + operands[1].crow[row];
  };
  const int64_t parts = threads_for(2 * work_before(rows));
  const auto first_row = [&](int64_t part) {
    return *std::ranges::lower_bound(std::views::iota(int64_t{0}, rows + 1),
                                     work_before(rows) * part / parts, {}, work_before);
  };

  const at::Tensor crow = fresh(rows + 1, dtype), places_a = fresh(operands[0].nnz, dtype),
                   places_b = fresh(operands[1].nnz, dtype);
  Index* const ends = crow.data_ptr<Index>() + 1;
  const std::array places{places_a.data_ptr<Index>(), places_b.data_ptr<Index>()};
  std::vector<int64_t> offsets(parts + 1);
  ends[-1] = 0;
  for_each_part(parts, [&](int64_t part) {
    RowSorter a(operands[0], are_sorted[0]), b(operands[1], are_sorted[1]);
    int64_t place = 0;
    for (int64_t row = first_row(part), end = first_row(part + 1); row < end; ++row) {
      stop_if_interrupted<256>(row);
      ends[row] = place = merge_rows(a.sorted(row), b.sorted(row), place, places[0], places[1]);
      a.place_repeats(places[0]), b.place_repeats(places[1]);
    }
    offsets[part + 1] = place;
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());

  const at::Tensor col = fresh(offsets[parts], dtype), sources = fresh({offsets[parts], 2}, dtype);
  for_each_part(
      parts, [&, columns = col.data_ptr<Index>(), pairs = sources.data_ptr<Index>()](int64_t part) {
        const int64_t first = first_row(part), end = first_row(part + 1), offset = offsets[part];
        for (int64_t row = first; row < end; ++row) ends[row] += offset;
        std::fill(pairs + 2 * offset, pairs + 2 * offsets[part + 1], -1);
        for (const int side : {0, 1}) {
          const Oriented<Index> operand = operands[side];
          for (int64_t p = operand.crow[first], last = operand.crow[end]; p < last; ++p) {
            const Index source = operand.source(p), place = places[side][source] += offset;
            columns[place] = operand.col[p];
            pairs[2 * int64_t{place} + side] = source;
          }
        }
      });
  return {crow, col, sources, places_a, places_b};
}

// Lists the distinct columns of a row of a b, unsorted.
class ProductRow {
 public:
  ProductRow(const Oriented<int32_t>& a, const Oriented<int32_t>& b, int64_t columns)
      : a_(a), b_(b), last_row_(columns), columns_(columns) {
    std::fill_n(last_row_.get(), columns, -1);
  }

  // Calls `write(place, column)` for each term, and returns the number of distinct columns. The
  // place advances only for a new column, so a repeat is overwritten, which avoids a branch.
  template <class Write>
  int64_t list(int32_t row, const Write& write) const {
    int32_t* const last_row = last_row_.get();
    int64_t count = 0;
    for (int64_t p = a_.crow[row], end = a_.crow[row + 1]; p < end && count < columns_; ++p) {
      const int32_t *j = b_.col + b_.crow[a_.col[p]], *const last = b_.col + b_.crow[a_.col[p] + 1];
      for (; j < last; ++j) {
        const int32_t column = *j;
        write(count, column);
        count += std::exchange(last_row[column], row) != row;
      }
    }
    return count;
  }

 private:
  const Oriented<int32_t> a_, b_;
  const Buffer<int32_t> last_row_;
  const int64_t columns_;
};

std::tuple<at::Tensor, at::Tensor> transposed_product_pattern(
    const at::Tensor& crow_a, const at::Tensor& col_a, const at::Tensor& crow_b,
    const at::Tensor& col_b, int64_t columns, int64_t max_entries) {
  const Oriented<int32_t> a(crow_a, col_a), b(crow_b, col_b);
  const int64_t work = product_work(a, b);
  const at::Tensor crow = fresh(a.rows + 1, at::kInt);
  int32_t* const starts = crow.data_ptr<int32_t>();
  starts[0] = 0;

  // Counting stops once the answer is known to be too many.
  std::atomic<int64_t> entries = 0;
  RowQueue counting(a.rows, work);
  counting.run_threads([&] {
    const ProductRow product(a, b, columns);
    int64_t uncounted = 0;
    counting.drain([&](int64_t row) {
      if (entries.load(std::memory_order_relaxed) > max_entries) return;
      uncounted += starts[row + 1] = product.list(row, [](int64_t, int32_t) {});
      if (uncounted > 1 << 16) entries += std::exchange(uncounted, 0);
    });
    entries += uncounted;
  });
  if (entries > max_entries) return {};
  std::partial_sum(starts, starts + a.rows + 1, starts);

  const at::Tensor col = fresh(entries.load(), at::kInt);
  RowQueue listing(a.rows, work);
  listing.run_threads([&, out = col.data_ptr<int32_t>()] {
    const ProductRow product(a, b, columns);
    const Buffer<int32_t> listed(columns + 1);
    listing.drain([&, list = listed.get()](int64_t row) {
      const auto write = [=](int64_t place, int32_t column) { list[place] = column; };
      std::copy_n(list, product.list(row, write), out + starts[row]);
    });
  });

  // Transposing gives sorted rows, so the unsorted ones above need no sort of their own.
  const at::Tensor crow_t = fresh(columns + 1, at::kInt), col_t = fresh(col.numel(), at::kInt);
  transpose_pattern(CsrArrays<int32_t>{sparse::kProductOp, starts, col.const_data_ptr<int32_t>(),
                                       a.rows, columns, col.numel()},
                    crow_t.data_ptr<int32_t>(), col_t.data_ptr<int32_t>(), /*order=*/nullptr);
  return {crow_t, col_t};
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  using In = const at::Tensor&;
  library.impl("_has_sorted_rows", [](In crow, In col) {
    return AT_DISPATCH_INDEX_TYPES(col.scalar_type(), "_has_sorted_rows",
                                   [&] { return has_sorted_rows<index_t>({crow, col}); });
  });
  library.impl("_sum_pattern",
               [](In crow_a, In col_a, const OptionalTensor& order_a, bool is_sorted_a, In crow_b,
                  In col_b, const OptionalTensor& order_b, bool is_sorted_b) {
                 return AT_DISPATCH_INDEX_TYPES(col_a.scalar_type(), "_sum_pattern", [&] {
                   const Oriented<index_t> a(crow_a, col_a, order_a), b(crow_b, col_b, order_b);
                   return sum_pattern<index_t>({a, b}, {is_sorted_a, is_sorted_b});
                 });
               });
  library.impl("_transposed_product_pattern", transposed_product_pattern);
}

}  // namespace tsa::cpu
