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

// Walks one row at a time in order of its columns.
template <class Index>
class SortedRow {
 public:
  SortedRow(const Oriented<Index>& pattern, bool is_sorted)
      : pattern_(pattern), is_sorted_(is_sorted) {}

  void seek(int64_t row) {
    first_ = pattern_.crow[row];
    length = pattern_.crow[row + 1] - first_;
    col = pattern_.col + first_;
    if (is_sorted_) return;
    entries_.resize(length);
    columns_.resize(length);
    for (int64_t i = 0; i < length; ++i) entries_[i] = {col[i], pattern_.source(first_ + i)};
    std::ranges::sort(entries_);
    std::ranges::transform(entries_, columns_.begin(), &std::pair<Index, Index>::first);
    col = columns_.data();
  }

  Index source(int64_t i) const {
    return is_sorted_ ? pattern_.source(first_ + i) : entries_[i].second;
  }

  const Index* col;
  int64_t length;

 private:
  const Oriented<Index> pattern_;
  const bool is_sorted_;
  int64_t first_;
  std::vector<std::pair<Index, Index>> entries_;
  std::vector<Index> columns_;
};

// Calls `take(operand, i, place)` for each entry of both rows, and returns how many places they
// have.
template <class Index, class Take>
int64_t merge_rows(const SortedRow<Index>& a, const SortedRow<Index>& b, const Take& take) {
  constexpr Index kEnd = std::numeric_limits<Index>::max();
  int64_t places = 0;
  for (int64_t i = 0, j = 0; i < a.length || j < b.length; ++places) {
    const Index column = std::min(i < a.length ? a.col[i] : kEnd, j < b.length ? b.col[j] : kEnd);
    for (; i < a.length && a.col[i] == column; ++i) take(0, i, places);
    for (; j < b.length && b.col[j] == column; ++j) take(1, j, places);
  }
  return places;
}

template <class Index>
std::vector<at::Tensor> sum_pattern(const std::array<Oriented<Index>, 2>& operands,
                                    const std::array<bool, 2>& are_sorted) {
  constexpr at::ScalarType dtype = c10::CppTypeToScalarType<Index>::value;
  const int64_t rows = operands[0].rows;
  const auto for_each_row = [&](const auto& visit) {
    RowQueue queue(rows, rows + operands[0].nnz + operands[1].nnz);
    queue.run_threads([&] {
      std::array both{SortedRow(operands[0], are_sorted[0]), SortedRow(operands[1], are_sorted[1])};
      queue.drain([&](int64_t row) {
        both[0].seek(row), both[1].seek(row);
        const bool are_equal = are_sorted[0] && are_sorted[1] && both[0].length == both[1].length &&
                               std::equal(both[0].col, both[0].col + both[0].length, both[1].col);
        visit(row, both, are_equal);
      });
    });
  };

  const at::Tensor crow = fresh(rows + 1, dtype);
  Index* const starts = crow.data_ptr<Index>();
  starts[0] = 0;
  for_each_row([&](int64_t row, const auto& both, bool are_equal) {
    starts[row + 1] =
        are_equal ? both[0].length : merge_rows(both[0], both[1], [](int, int64_t, int64_t) {});
  });
  std::partial_sum(starts, starts + rows + 1, starts);

  const int64_t nnz = starts[rows];
  const std::vector<at::Tensor> out{crow, fresh(nnz, dtype), fresh({nnz, 2}, dtype),
                                    fresh(operands[0].nnz, dtype), fresh(operands[1].nnz, dtype)};
  Index *const col = out[1].data_ptr<Index>(), *const sources = out[2].data_ptr<Index>();
  Index* const places[] = {out[3].data_ptr<Index>(), out[4].data_ptr<Index>()};
  for_each_row([&](int64_t row, const auto& both, bool are_equal) {
    const int64_t first = starts[row];
    const auto take = [&](int operand, int64_t i, int64_t place) {
      const Index source = both[operand].source(i);
      col[first + place] = both[operand].col[i];
      sources[2 * (first + place) + operand] = source;
      places[operand][source] = first + place;
    };
    if (are_equal) {
      for (int64_t i = 0; i < both[0].length; ++i) take(0, i, i), take(1, i, i);
    } else {
      std::fill(sources + 2 * first, sources + 2 * int64_t{starts[row + 1]}, -1);
      merge_rows(both[0], both[1], take);
    }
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
