// The lists of index arrays that the private ops take, by name. Python builds each list from the
// named tuples of _sparse/, in the order of the members here.
#pragma once

#include <ATen/core/List.h>
#include <ATen/core/Tensor.h>

namespace tsa::sparse {

using IndexList = c10::List<std::optional<at::Tensor>>;

// Gives the arrays of a list one by one, and an undefined tensor for None.
class IndexReader {
 public:
  IndexReader(const IndexList& list, size_t expected) : list_(list) {
    TORCH_CHECK_VALUE(list.size() == expected, "sparse_ascend: a private op got ", list.size(),
                      " index arrays for ", expected, "; export the graph again");
  }
  at::Tensor next() { return list_.get(place_++).value_or(at::Tensor()); }

 private:
  const IndexList& list_;
  size_t place_ = 0;
};

// A matrix, or its transpose, as CSR arrays that SparseMatrix has checked.
struct Orientation {
  static constexpr size_t kArrays = 4;
  explicit Orientation(IndexReader& reader)
      : crow(reader.next()), col(reader.next()), order(reader.next()), packed(reader.next()) {}

  c10::SymInt lines() const { return crow.sym_size(0) - 1; }

  at::Tensor crow, col;
  at::Tensor order;   // if defined, entry p has the value values[order[p]]
  at::Tensor packed;  // if defined, from `_pack` with the same values
};

struct Pattern {
  static constexpr size_t kArrays = 2 * Orientation::kArrays;
  explicit Pattern(IndexReader& reader) : rows(reader), columns(reader) {}

  Orientation rows, columns;
};

// What `_multiply_entries` takes: c = a b.
struct ProductPatterns {
  static constexpr size_t kArrays = 3 * Pattern::kArrays;
  explicit ProductPatterns(IndexReader& reader) : a(reader), b(reader), c(reader) {}

  Pattern a, b, c;
};

// What `_add_entries` takes, from `_sum_pattern`. `sources` may be undefined.
struct SumPlaces {
  static constexpr size_t kArrays = 4;
  explicit SumPlaces(IndexReader& reader)
      : col(reader.next()), of_a(reader.next()), of_b(reader.next()), sources(reader.next()) {}

  at::Tensor col, of_a, of_b, sources;
};

// What `_sparse_solve` takes: the schedule of the triangle, which solve_ops.h describes, and then
// that of its transpose, which only the derivative reads.
struct Schedule {
  static constexpr size_t kArrays = 10;
  explicit Schedule(IndexReader& reader)
      : rows(reader.next()),
        levels(reader.next()),
        crow(reader.next()),
        col(reader.next()),
        order(reader.next()) {}

  at::Tensor rows, levels, crow, col, order;
};

template <class Arrays>
Arrays decode(const IndexList& list) {
  IndexReader reader(list, Arrays::kArrays);
  return Arrays(reader);
}

}  // namespace tsa::sparse
