#include "csrc/cpu/sparse/levels.h"

#include <numeric>

#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/csr.h"

namespace tsa::cpu {
namespace {

// A stable counting sort. Returns where each key starts, and the end.
template <class Key>
at::Tensor sort_by(const Key& key, int64_t keys, const int32_t* from, int32_t* to, int64_t count) {
  const at::Tensor starts = fresh(keys + 2, at::kInt).zero_();
  int32_t* next = starts.data_ptr<int32_t>() + 1;
  for (int64_t i = 0; i < count; ++i) ++next[key(from[i]) + 1];
  std::partial_sum(next, next + keys + 1, next);
  for (int64_t i = 0; i < count; ++i) to[next[key(from[i])]++] = from[i];
  return starts.narrow(0, 0, keys + 1);
}

class Scheduler {
 public:
  Scheduler(const Oriented<int32_t>& pattern, bool is_sorted, bool upper, bool unit)
      : pattern_(pattern),
        m_(pattern.rows),
        is_sorted_(is_sorted),
        upper_(upper),
        unit_(unit),
        lengths_(m_) {}

  std::vector<at::Tensor> run(int64_t block_rows) const {
    const at::Tensor rows = fresh(m_, at::kInt), crow = fresh(m_ + 1, at::kInt);
    int32_t *const row_at = rows.data_ptr<int32_t>(), *const starts = crow.data_ptr<int32_t>();
    measure_rows();
    for (int64_t i = 0; i < m_; ++i) row_at[i] = upper_ ? m_ - 1 - i : i;
    const at::Tensor levels = block_rows == 1 ? one_row_each() : sort_by_level(row_at, block_rows);

    starts[0] = 0;
    for (int64_t i = 0; i < m_; ++i) starts[i + 1] = starts[i] + lengths_.get()[row_at[i]];
    const at::Tensor col = fresh(starts[m_], at::kInt), order = fresh(starts[m_], at::kInt);
    parallel_for(0, m_, grain(), [&](int64_t begin, int64_t end) {
      int32_t *const columns = col.data_ptr<int32_t>(), *const sources = order.data_ptr<int32_t>();
      for (int64_t i = begin; i < end; ++i) {
        copy_row(row_at[i], columns + starts[i], sources + starts[i]);
      }
    });
    return {rows, levels, crow, col, order};
  }

 private:
  int64_t grain() const { return at::divup(m_, threads_for(m_ + pattern_.nnz)); }

  bool comes_before(int32_t column, int32_t row) const {
    return upper_ ? column > row : column < row;
  }

  // How many entries of the row lie in the strict triangle, and whether it has a diagonal.
  std::pair<int32_t, bool> count_entries(int32_t row) const {
    const int32_t *first = pattern_.col + pattern_.crow[row],
                  *last = pattern_.col + pattern_.crow[row + 1];
    int32_t lower = 0, diagonal = 0;
    for (const int32_t* j = first; j < last; ++j) lower += *j < row, diagonal += *j == row;
    return {upper_ ? last - first - lower - diagonal : lower, diagonal};
  }

  void measure_rows() const {
    std::atomic<bool> lacks_diagonal = false;
    parallel_for(0, m_, grain(), [&](int64_t begin, int64_t end) {
      for (int32_t row = begin; row < end; ++row) {
        const auto [earlier, diagonal] = count_entries(row);
        lengths_.get()[row] = unit_ ? earlier : diagonal ? earlier + 1 : -1;
        if (!unit_ && !diagonal) lacks_diagonal = true;
      }
    });
    if (lacks_diagonal)
      refuse_row(std::find(lengths_.get(), lengths_.get() + m_, -1) - lengths_.get());
  }

  at::Tensor one_row_each() const {
    const at::Tensor levels = fresh(m_ + 1, at::kInt);
    std::iota(levels.data_ptr<int32_t>(), levels.data_ptr<int32_t>() + m_ + 1, 0);
    return levels;
  }

  at::Tensor sort_by_level(int32_t* row_at, int64_t block_rows) const {
    constexpr int32_t kLongRow = 64;
    const Buffer<int32_t> levels(m_), by_length(m_);
    int32_t *const level = levels.get(), count = 0, first_of_block = 0;
    for (int64_t i = 0, block_end = 0; i < m_; ++i) {
      if (i == block_end) first_of_block = count, block_end += block_rows;
      const int32_t row = row_at[i];
      int32_t own = first_of_block;
      for (int64_t p = pattern_.crow[row], last = pattern_.crow[row + 1]; p < last; ++p) {
        if (comes_before(pattern_.col[p], row)) own = std::max(own, level[pattern_.col[p]] + 1);
      }
      level[row] = own;
      count = std::max(count, own + 1);
    }
    const auto length_of = [&](int32_t row) { return std::min(lengths_.get()[row], kLongRow); };
    sort_by(length_of, kLongRow + 1, row_at, by_length.get(), m_);
    return sort_by([=](int32_t row) { return level[row]; }, count, by_length.get(), row_at, m_);
  }

  // Copies a row from its outer end to the diagonal. If the row is sorted, the unknown that was
  // solved last is then needed last, so the other terms need not wait for it.
  void copy_row(int32_t row, int32_t* columns, int32_t* sources) const {
    const int64_t first = pattern_.crow[row], last = pattern_.crow[row + 1] - 1;
    const int32_t length = lengths_.get()[row];
    if (is_sorted_) {
      const int64_t start = upper_ ? last : first, step = upper_ ? -1 : 1;
      const auto pattern = pattern_;
      for (int64_t i = 0; i < length; ++i) {
        columns[i] = pattern.col[start + step * i];
        sources[i] = pattern.source(start + step * i);
      }
      return;
    }
    for (int64_t p = upper_ ? last : first, step = upper_ ? -1 : 1, next = 0, left = length;
         left > 0; p += step) {
      const int32_t column = pattern_.col[p];
      if (!comes_before(column, row) && (unit_ || column != row)) continue;
      const int64_t place = column == row ? length - 1 : next++;
      columns[place] = column;
      sources[place] = pattern_.source(p);
      --left;
    }
  }

  const Oriented<int32_t> pattern_;
  const int64_t m_;
  const bool is_sorted_, upper_, unit_;
  const Buffer<int32_t> lengths_;
};

}  // namespace

void refuse_row(int64_t row) {
  C10_THROW_ERROR(ValueError,
                  c10::str("solve_triangular: row ", row,
                           " stores no diagonal entry, so the triangle is singular. For a diagonal "
                           "of ones, pass unitriangular=True"));
}

std::vector<at::Tensor> find_levels(const Oriented<int32_t>& pattern, bool is_sorted, bool upper,
                                    bool unit, int64_t block_rows) {
  return Scheduler(pattern, is_sorted, upper, unit).run(block_rows);
}

}  // namespace tsa::cpu
