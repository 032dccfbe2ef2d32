// Finds where the entries of a SparseMatrix lie, and puts values there.
#include <ATen/Dispatch.h>
#include <c10/util/accumulate.h>

#include "csrc/core/library.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/csr.h"
#include "csrc/cpu/sparse/oriented.h"
#include "csrc/sparse/arithmetic_ops.h"

namespace tsa::cpu {
namespace {

using In = const at::Tensor&;

template <class Index>
void find_places(const Oriented<Index> pattern, int64_t row_step, int64_t column_step,
                 int64_t* places) {
  const int64_t grain = at::divup(pattern.nnz, threads_for(pattern.nnz));
  parallel_for(0, pattern.nnz, grain, [=](int64_t begin, int64_t end) {
    // Finds each entry's row without a branch per row: it marks the entries at which rows start,
    // and takes a running sum of the marks.
    const Index* start = std::upper_bound(pattern.crow, pattern.crow + pattern.rows, begin);
    int64_t row_place = (start - pattern.crow - 1) * row_step;
    std::fill(places + begin, places + end, 0);
    for (; *start < end; ++start) places[*start] += row_step;
    for (int64_t p = begin; p < end; ++p) {
      row_place += places[p];
      places[p] = row_place + pattern.col[p] * column_step;
    }
  });
}

at::Tensor entry_places(In crow, In col, int64_t row_step, int64_t column_step) {
  const at::Tensor places = fresh(col.numel(), at::kLong);
  AT_DISPATCH_INDEX_TYPES(col.scalar_type(), "_entry_places", [&] {
    find_places<index_t>({crow, col}, row_step, column_step, places.data_ptr<int64_t>());
  });
  return places;
}

// Integers wrap around, as torch's do.
template <class T>
void add(T& sum, T term) {
  if constexpr (std::is_integral_v<T>) {
    sum = uint64_t(sum) + uint64_t(term);
  } else {
    sum += term;
  }
}

template <class T, class Index>
void add_at(const T* values, const Index* places, int64_t count, T* out, int64_t size,
            int64_t items, bool repeats) {
  // If places repeat, one thread takes a whole item, so that their sums have a fixed order.
  const int64_t parts = repeats ? 1 : threads_for(count);
  parallel_for(0, items * parts, at::divup(items * parts, threads_for(items * count)),
               [=](int64_t begin, int64_t end) {
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t item = task / parts, part = task % parts;
                   for (int64_t p = count * part / parts, last = count * (part + 1) / parts;
                        p < last; ++p) {
                     TORCH_INTERNAL_ASSERT(places[p] >= 0 && places[p] < size);
                     add(out[item * size + places[p]], values[item * count + p]);
                   }
                 }
               });
}

at::Tensor sum_at(In values, In places, c10::SymIntArrayRef shape, bool repeats) {
  const c10::SymDimVector sizes = sparse::check_places(values, places, shape);
  const at::Tensor out = at::empty_symint(sizes, values.options());
  if (out.numel() == 0) return out;
  fill_with_zeros(out.data_ptr(), out.nbytes());

  const at::Tensor dense = values.contiguous(), indices = places.contiguous();
  const int64_t size = c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(shape));
  AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND4(
      at::kHalf, at::kBFloat16, at::kBool, at::kComplexHalf, out.scalar_type(), "SparseMatrix",
      [&] {
        AT_DISPATCH_INDEX_TYPES(indices.scalar_type(), "SparseMatrix", [&] {
          add_at(dense.const_data_ptr<scalar_t>(), indices.const_data_ptr<index_t>(),
                 indices.numel(), out.data_ptr<scalar_t>(), size, out.numel() / size, repeats);
        });
      });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  library.impl("_entry_places", entry_places);
  library.impl("_sum_at", sum_at);
}

}  // namespace tsa::cpu
