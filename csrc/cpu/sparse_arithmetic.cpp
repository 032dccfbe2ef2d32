// The values of sums and products of sparse matrices.
#include "csrc/sparse_arithmetic.h"

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>

#include "csrc/cpu/copy.h"
#include "csrc/cpu/fresh.h"
#include "csrc/cpu/row_queue.h"
#include "csrc/library.h"

namespace tsa::cpu {
namespace {

using In = const at::Tensor&;
using Order = const std::optional<at::Tensor>&;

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

at::Tensor add_entries(In a, In b, In sources, In places_a, In places_b) {
  const auto kernel = [&]<class T>(const T* left, const T* right, T* out) {
    const int32_t* pairs = sources.const_data_ptr<int32_t>();
    const int64_t nnz = sources.size(0);
    parallel_for(0, nnz, at::divup(nnz, threads_for(nnz)), [=](int64_t begin, int64_t end) {
      // Masking addresses, unlike choosing between values, compiles without a branch.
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
  return compute(a, b, sparse::check_values(sparse::kSumOp, a, places_a, b, places_b, sources),
                 kernel);
}

// Gustavson's method, with a dense row for each thread. What lands outside `c` is never read.
template <class T>
void multiply_rows(const Oriented<int32_t>& a, const T* a_values, const Oriented<int32_t>& b,
                   const T* b_values, const Oriented<int32_t>& c, T* out, int64_t columns) {
  const Buffer<T> gathered(b.order ? b.nnz : 0);
  if (b.order) {
    parallel_for(0, b.nnz, /*grain_size=*/16384, [&](int64_t begin, int64_t end) {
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
        // Rolled, this loop's speed varies by 40% with where the linker puts it.
#pragma GCC unroll 4
        for (int64_t q = b.crow[a.col[p]], stop = b.crow[a.col[p] + 1]; q < stop; ++q) {
          sums[b.col[q]] += factor * b_values[q];
        }
      }
      for (int64_t p = first; p < end; ++p) out[c.source(p)] = sums[c.col[p]];
    });
  });
}

at::Tensor sampled_product(In a, In b, In crow_a, In col_a, Order order_a, In, In, Order, In crow_b,
                           In col_b, Order order_b, In crow_bt, In, Order, In crow_c, In col_c,
                           Order order_c, In, In, Order) {
  const auto kernel = [&]<class T>(const T* left, const T* right, T* out) {
    multiply_rows({crow_a, col_a, order_a}, left, {crow_b, col_b, order_b}, right,
                  {crow_c, col_c, order_c}, out, crow_bt.size(0) - 1);
  };
  return compute(a, b, sparse::check_values(sparse::kProductOp, a, col_a, b, col_b, col_c), kernel);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  library.impl("_add_entries", add_entries);
  library.impl("_sampled_product", sampled_product);
}

}  // namespace tsa::cpu
