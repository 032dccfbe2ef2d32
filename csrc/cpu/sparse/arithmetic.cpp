// The values of sums and products of sparse matrices.
#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>

#include "csrc/core/library.h"
#include "csrc/cpu/copy.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/sparse/row_queue.h"
#include "csrc/cpu/tuning.h"
#include "csrc/sparse/arithmetic_ops.h"

namespace tsa::cpu {
namespace {

using In = const at::Tensor&;

// Calls `kernel(a, b, out)` for each item of the batch, with pointers to the compute type.
template <class Kernel>
at::Tensor compute(In a, In b, c10::SymIntArrayRef shape, const Kernel& kernel) {
  const at::ScalarType dtype = at::toOpMathType(a.scalar_type());
  const at::Tensor out = fresh(C10_AS_INTARRAYREF_SLOW(shape), dtype);
  const auto expanded = [&](In values) {
    at::DimVector sizes(out.sizes());
    sizes.back() = values.size(-1);
    return dense_as(copy, out.dim() == 1 ? values : values.expand(sizes), dtype);
  };
  const at::Tensor left = expanded(a), right = expanded(b);
  const auto run = [&]<class T>() {
    for (int64_t item = 0; item * out.size(-1) < out.numel(); ++item) {
      kernel(static_cast<const T*>(left.const_data_ptr()) + item * left.size(-1),
             static_cast<const T*>(right.const_data_ptr()) + item * right.size(-1),
             static_cast<T*>(out.data_ptr()) + item * out.size(-1));
    }
  };
  // Unsigned arithmetic wraps around as torch's int32 does.
  if (dtype == at::kInt) {
    run.template operator()<uint32_t>();
  } else {
    AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(dtype, "compute",
                                           [&] { run.template operator()<scalar_t>(); });
  }
  return dense_as(copy, out, a.scalar_type());
}

at::Tensor add_entries(In a, In b, const sparse::IndexList& arrays, bool repeats) {
  const auto places = sparse::decode<sparse::SumPlaces>(arrays);
  In sources = places.sources;
  if (repeats || sources.scalar_type() != at::kInt || !(a.is_floating_point() || a.is_complex()))
    return sparse::add_by_places(a, b, places, repeats);
  const auto kernel = [&]<class T>(const T* left, const T* right, T* out) {
    const int32_t* pairs = sources.const_data_ptr<int32_t>();
    const int64_t nnz = sources.size(0);
    parallel_for(0, nnz, at::divup(nnz, threads_for(nnz)), [=](int64_t begin, int64_t end) {
      // A source of -1 reads `zero`. The address is chosen with bit masks, because choosing between
      // the values would compile to a branch.
      static const T zero{};
      const auto entry = [](const T* values, int64_t source) {
        const uintptr_t absent = source >> 63, given = uintptr_t(values) + source * sizeof(T);
        return *reinterpret_cast<const T*>((given & ~absent) | (uintptr_t(&zero) & absent));
      };
      for (int64_t p = begin; p < end; ++p) {
        out[p] = entry(left, pairs[2 * p]) + entry(right, pairs[2 * p + 1]);
      }
    });
  };
  return compute(a, b, sparse::check_sum(a, b, places), kernel);
}

// Gustavson's method: each thread accumulates a row of a b in a dense array. Only the columns that
// `c` has are cleared and read, so what is added to the others does no harm.
template <class T>
void multiply_rows(const Oriented<int32_t>& a, const T* a_values, const Oriented<int32_t>& b,
                   const T* b_values, const Oriented<int32_t>& c, T* out, int64_t columns) {
  const Buffer<T> gathered(b.order ? b.nnz : 0);
  if (b.order) {
    parallel_for(0, b.nnz, tuning::kElementsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t q = begin; q < end; ++q) gathered.get()[q] = b_values[b.order[q]];
    });
    b_values = gathered.get();
  }
  RowQueue queue(c.rows, product_work(a, b) + c.nnz);
  queue.run_threads([&] {
    const Buffer<T> dense_row(columns);
    T* __restrict const sums = dense_row.get();
    std::fill_n(sums, columns, T{});
    queue.drain([=](int64_t row) {
      const int64_t first = c.crow[row], end = c.crow[row + 1];
      if (first == end) return;
      for (int64_t p = first; p < end; ++p) sums[c.col[p]] = T{};
      for (int64_t p = a.crow[row], last = a.crow[row + 1]; p < last; ++p) {
        const T factor = a_values[a.source(p)];
        // Without unrolling, this loop's speed varies by 40% with where the linker puts it.
#pragma GCC unroll 4
        for (int64_t q = b.crow[a.col[p]], stop = b.crow[a.col[p] + 1]; q < stop; ++q) {
          sums[b.col[q]] += factor * b_values[q];
        }
      }
      for (int64_t p = first; p < end; ++p) out[c.source(p)] = sums[c.col[p]];
    });
  });
}

at::Tensor multiply_entries(In a, In b, const sparse::IndexList& arrays) {
  const auto patterns = sparse::decode<sparse::ProductPatterns>(arrays);
  const auto rows_of = [](const sparse::Pattern& pattern) {
    return Oriented<int32_t>(pattern.rows.crow, pattern.rows.col, pattern.rows.order);
  };
  const auto kernel = [&]<class T>(const T* left, const T* right, T* out) {
    multiply_rows(rows_of(patterns.a), left, rows_of(patterns.b), right, rows_of(patterns.c), out,
                  patterns.b.columns.lines().expect_int());
  };
  return compute(a, b, sparse::check_product(a, b, patterns), kernel);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  library.impl("_add_entries", add_entries);
  library.impl("_multiply_entries", multiply_entries);
}

}  // namespace tsa::cpu
