// The patterns of sums and products of SparseMatrix orientations. torch's sort and unique would
// take ten times as long, and for a product need memory for every multiplication.
#include <ATen/Dispatch.h>
#include <torch/library.h>

#include <numeric>

#include "csrc/cpu/csr.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/oriented.h"
#include "csrc/cpu/row_queue.h"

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

  // Keeps the first entry of each column.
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

  // Sends the entries that the last row left out where their first went.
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

// Calls `take(operand, i, place, column, absent)` for the next entry of each row at each place, and
// returns the number of places. `absent` is 0 or -1: as a bool it would become a branch, which
// mispredicts half the time.
template <class Index, class Take>
int64_t merge_rows(const Row<Index> a, const Row<Index> b, const Take& take) {
  int64_t place = 0, i = 0, j = 0;
  if (a.length == b.length && std::equal(a.col, a.col + a.length, b.col)) {
    for (; i < a.length; ++i) take(0, i, i, a.col[i], 0), take(1, i, i, a.col[i], 0);
    return a.length;
  }
  for (; i < a.length && j < b.length; ++place) {
    const int64_t left = a.col[i], right = b.col[j], column = std::min(left, right);
    const int64_t lacks_a = (right - left) >> 63, lacks_b = (left - right) >> 63;
    take(0, i, place, column, lacks_a), take(1, j, place, column, lacks_b);
    i += 1 + lacks_a, j += 1 + lacks_b;
  }
  for (; i < a.length; ++i) take(0, i, place++, a.col[i], 0);
  for (; j < b.length; ++j) take(1, j, place++, b.col[j], 0);
  return place;
}

template <class Index>
std::vector<at::Tensor> sum_pattern(const std::array<Oriented<Index>, 2>& operands,
                                    const std::array<bool, 2>& are_sorted) {
  constexpr at::ScalarType dtype = c10::CppTypeToScalarType<Index>::value;
  const int64_t rows = operands[0].rows;
  const auto for_each_row = [&](const auto& visit) {
    RowQueue queue(rows, rows + operands[0].nnz + operands[1].nnz);
    queue.run_threads([&] {
      RowSorter a(operands[0], are_sorted[0]), b(operands[1], are_sorted[1]);
      queue.drain([&](int64_t row) { visit(row, a, b); });
    });
  };

  const at::Tensor crow = fresh(rows + 1, dtype);
  Index* const starts = crow.data_ptr<Index>();
  starts[0] = 0;
  for_each_row([=](int64_t row, RowSorter<Index>& a, RowSorter<Index>& b) {
    starts[row + 1] = merge_rows(a.sorted(row), b.sorted(row), [](auto...) {});
  });
  std::partial_sum(starts, starts + rows + 1, starts);

  const int64_t nnz = starts[rows];
  const std::vector<at::Tensor> out{crow, fresh(nnz, dtype), fresh({nnz, 2}, dtype),
                                    fresh(operands[0].nnz, dtype), fresh(operands[1].nnz, dtype)};
  Index *const col = out[1].data_ptr<Index>(), *const sources = out[2].data_ptr<Index>();
  const std::array places{out[3].data_ptr<Index>(), out[4].data_ptr<Index>()};
  for_each_row([=](int64_t row, RowSorter<Index>& a, RowSorter<Index>& b) {
    const int64_t first = starts[row], end = starts[row + 1];
    const std::array both{a.sorted(row), b.sorted(row)};
    std::fill(sources + 2 * first, sources + 2 * end, -1);
    // An absent entry is taken again later, at its own place.
    merge_rows(both[0], both[1],
               [=](int operand, int64_t i, int64_t place, Index column, Index absent)
                   __attribute__((always_inline)) {
                     const Index source = both[operand].source(i);
                     sources[2 * (first + place) + operand] = source | absent;
                     places[operand][source] = first + place;
                     col[first + place] = column;
                   });
    a.place_repeats(places[0]), b.place_repeats(places[1]);
  });
  return out;
}

// Lists the distinct columns of a row of a b, unsorted.
class ProductRow {
 public:
  ProductRow(const Oriented<int32_t>& a, const Oriented<int32_t>& b, int64_t columns)
      : a_(a), b_(b), last_row_(columns), columns_(columns) {
    std::fill_n(last_row_.get(), columns, -1);
  }

  // Calls `write(place, column)` for each product; the next overwrites one that is a repeat.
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

std::tuple<at::Tensor, at::Tensor> product_pattern(const at::Tensor& crow_a,
                                                   const at::Tensor& col_a,
                                                   const at::Tensor& crow_b,
                                                   const at::Tensor& col_b, int64_t columns,
                                                   int64_t max_entries) {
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
  return {crow, col};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // Whether the columns of each row increase strictly.
  library.def("_has_sorted_rows(Tensor crow, Tensor col) -> bool");
  // Gives crow and col of the sum, with sorted rows; for each of its entries, one entry of each
  // operand that goes there or -1; and for each operand, where its entries go.
  library.def(
      "_sum_pattern(Tensor crow_a, Tensor col_a, Tensor? order_a, bool is_sorted_a, "
      "Tensor crow_b, Tensor col_b, Tensor? order_b, bool is_sorted_b) -> Tensor[]");
  // Gives crow and col of the product, with unsorted rows, or None if it has too many entries.
  library.def(
      "_product_pattern(Tensor crow_a, Tensor col_a, Tensor crow_b, Tensor col_b, int columns, "
      "int max_entries) -> (Tensor, Tensor)");
}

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
  library.impl("_product_pattern", product_pattern);
}

}  // namespace tsa::cpu
