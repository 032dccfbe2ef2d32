// CSR products. Threads take equal shares of rows plus entries. A transposed product scatters into
// one partial result per thread, and adds those up in a fixed order.
#include "csrc/cpu/kernels/convert.h"
#include "csrc/cpu/memory.h"
#include "csrc/cpu/sparse/kernels.h"
#include "csrc/cpu/sparse/kernels/csr_rows.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

// A checked block of rows. values[p] and col[p] belong to entry p.
template <class T, class Index>
struct RowBlock {
  const Index *crow, *col;
  const T* values;
  int64_t first, end;
};

template <class T, class Index>
void multiply_vector(const RowBlock<T, Index> block, const T* __restrict x, T* __restrict out,
                     Scratch<T>& scratch) {
  const auto [crow, col, values, first, end] = block;
  const int64_t begin = crow[first], count = crow[end] - begin;
  // Short rows go through flat loops over the whole block, which avoid a branch per row. That does
  // not pay if a vector holds only one or two complex numbers.
  if constexpr (kFullWidth<T> > kRealsIn<T>) {
    if (count < tuning::kLongRow * (end - first)) {
      T* products = scratch.reserve(count + kRowSlack);
      multiply_gathered(values + begin, x, col + begin, products, count);
      return count < 8 * (end - first) ? sum_rows<8>(crow, first, end, products, out)
                                       : sum_rows<kRowSlack>(crow, first, end, products, out);
    }
  }

  constexpr int kWidth = kGatherWidth<T>;
  const auto terms = [=](int64_t p)
                         TSA_INLINE { return load<kWidth>(values + p) * gather(x, col + p); };
  for (int64_t row = first, p = begin; row < end; ++row) {
    const int64_t last = crow[row + 1];
    Pack<T, kWidth> even{}, odd{};
    for (; p + 2 * kWidth <= last; p += 2 * kWidth) even += terms(p), odd += terms(p + kWidth);
    T sum = reduce_lanes<T>(even + odd);
    for (; p < last; ++p) sum += values[p] * x[col[p]];
    out[row] = sum;
  }
}

// Keeps `Vectors` vectors of an output row in registers. The last vector starts at column `last`,
// so that it can overlap the one before instead of being masked.
template <int Width, int Vectors, class T, class Index>
__attribute__((noinline)) void multiply_panel(const RowBlock<T, Index> block, const T* x, T* out,
                                              int64_t pitch, int64_t last) {
  // A narrow panel keeps several independent sums, to have enough multiply-adds in flight.
  constexpr int kChains = Vectors <= 2 ? 4 : Vectors <= 4 ? 2 : 1;
  const auto [crow, col, values, first, end] = block;
  const auto offset = [=](int v) TSA_INLINE { return v + 1 < Vectors ? v * Width : last; };
  for (int64_t row = first, p = crow[first]; row < end; ++row) {
    Pack<T, Width> sums[kChains][Vectors] = {};
    const auto add = [&](int chain, int64_t entry) TSA_INLINE {
      const T* source = x + col[entry] * pitch;
      TSA_UNROLL
      for (int v = 0; v < Vectors; ++v)
        sums[chain][v] += values[entry] * load<Width>(source + offset(v));
    };
    const int64_t stop = crow[row + 1];
    for (; p + kChains <= stop; p += kChains) {
      TSA_UNROLL
      for (int chain = 0; chain < kChains; ++chain) add(chain, p + chain);
    }
    TSA_UNROLL
    for (int chain = 0; chain + 1 < kChains; ++chain) {
      if (p < stop) add(chain, p++);
    }
    TSA_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      TSA_UNROLL
      for (int chain = 1; chain < kChains; ++chain) sums[0][v] += sums[chain][v];
      store(out + row * pitch + offset(v), sums[0][v]);
    }
  }
}

template <int Width, class T, class Index>
void multiply_matrix(const RowBlock<T, Index>& block, const T* x, T* out, int64_t width) {
  if constexpr (Width > 1) {
    if (width < Width) return multiply_matrix<Width / 2>(block, x, out, width);
  }
  constexpr int kMaxVectors = Width == 1 ? 4 : Width == kFullWidth<T> ? 8 : 2;
  static constexpr auto kPanels = []<int... V>(std::integer_sequence<int, V...>) {
    return std::array{&multiply_panel<Width, V + 1, T, Index>...};
  }(std::make_integer_sequence<int, kMaxVectors>());

  for (int64_t start = 0; start < width; start += kMaxVectors * Width) {
    stop_if_interrupted<64>(start / (kMaxVectors * Width));
    const int64_t columns = std::min<int64_t>(width - start, kMaxVectors * Width);
    kPanels[(columns - 1) / Width](block, x + start, out + start, width, columns - Width);
  }
}

template <class T, class Index>
void scatter(const RowBlock<T, Index> block, const T* __restrict x, T* __restrict out,
             int64_t width, Scratch<T>& scratch) {
  const auto [crow, col, values, first, end] = block;
  if (width == 1) {
    const int64_t begin = crow[first], count = crow[end] - begin;
    T* __restrict products = scratch.reserve(count + kRowSlack);
    spread_rows(crow, first, end, x, products);
    for (int64_t p = 0; p < count; ++p) products[p] *= values[begin + p];
#pragma GCC unroll 4
    for (int64_t p = 0; p < count; ++p) out[col[begin + p]] += products[p];
    return;
  }
  for (int64_t row = first, p = crow[first]; row < end; ++row) {
    for (const int64_t last = crow[row + 1]; p < last; ++p) {
      add_scaled<kFullWidth<T>>(out + col[p] * width, values[p], x + row * width, width);
    }
  }
}

template <class T, class Index>
class Multiplier {
 public:
  Multiplier(const SparseProduct& product, const CsrArrays<Index>& pattern)
      : product_(product),
        pattern_(pattern),
        in_size_((product.transpose ? pattern.rows : pattern.columns) * product.width),
        out_size_((product.transpose ? pattern.columns : pattern.rows) * product.width) {}

  void run() const {
    const int64_t groups = product_.groups;
    if (groups == 0) return pattern_.for_each_block(0, pattern_.rows, [](int64_t, int64_t) {});
    const int64_t threads = threads_for(groups * pattern_.work() * (1 + product_.width / 16));
    int64_t parts = threads / std::gcd(threads, groups);
    if (!product_.transpose) {
      return for_each_task(parts, threads, [&](int64_t group, int64_t part) {
        multiply(group, part, parts, out(group));
      });
    }

    // Each part clears and adds up a whole output, so there are few enough parts for that to cost
    // less than the entries do.
    parts = std::min(parts, pattern_.nnz / (2 * pattern_.columns + 1) + 1);
    if (groups >= threads) parts = 1;
    const Buffer<T> partials(groups * (parts - 1) * out_size_);
    const auto partial = [&](int64_t group, int64_t part) {
      return part == 0 ? out(group) : partials.get() + (group * (parts - 1) + part - 1) * out_size_;
    };
    for_each_task(parts, threads, [&](int64_t group, int64_t part) {
      std::fill_n(partial(group, part), out_size_, T{});
      multiply(group, part, parts, partial(group, part));
    });
    if (parts == 1) return;
    parallel_for(0, out_size_, tuning::kElementsPerThread, [&](int64_t begin, int64_t end) {
      for (int64_t group = 0; group < groups; ++group) {
        for (int64_t part = 1; part < parts; ++part) {
          const T* term = partial(group, part);
          std::transform(term + begin, term + end, out(group) + begin, out(group) + begin,
                         std::plus());
        }
      }
    });
  }

 private:
  T* out(int64_t group) const { return static_cast<T*>(product_.out) + group * out_size_; }

  template <class Run>
  void for_each_task(int64_t parts, int64_t threads, const Run& run) const {
    const int64_t tasks = product_.groups * parts;
    parallel_for(0, tasks, at::divup(tasks, threads), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        if (task > begin) stop_if_interrupted();
        run(task / parts, task % parts);
      }
    });
  }

  void multiply(int64_t group, int64_t part, int64_t parts, T* out) const {
    const T* x = static_cast<const T*>(product_.x) + (product_.x_is_shared ? 0 : group * in_size_);
    Scratch<T> staged, scratch;
    pattern_.for_each_block(
        pattern_.first_row_of(part, parts), pattern_.first_row_of(part + 1, parts),
        [&](int64_t first, int64_t end) {
          const T* values = values_of(group, pattern_.crow[first], pattern_.crow[end], staged);
          const RowBlock<T, Index> block{pattern_.crow, pattern_.col, values, first, end};
          if (product_.transpose) {
            scatter(block, x, out, product_.width, scratch);
          } else if (product_.width == 1) {
            multiply_vector(block, x, out, scratch);
          } else {
            multiply_matrix<kFullWidth<T>>(block, x, out, product_.width);
          }
        });
  }

  // The values of entries [begin, end) in the compute type and in CSR order, indexed by entry.
  const T* values_of(int64_t group, int64_t begin, int64_t end, Scratch<T>& staging) const {
    return with_storage_type<T>(product_.dtype, [&]<class Stored>() -> const T* {
      const Stored* values = static_cast<const Stored*>(product_.values) + group * pattern_.nnz;
      const auto* order = static_cast<const Index*>(product_.order);
      if constexpr (std::is_same_v<Stored, T>) {
        if (!order) return values;
      }
      T* staged = staging.reserve(end - begin);
      if (order) {
        for (int64_t p = begin; p < end; ++p) staged[p - begin] = values[order[p]];
      } else {
        convert(values + begin, staged, end - begin);
      }
      return staged - begin;
    });
  }

  const SparseProduct& product_;
  const CsrArrays<Index>& pattern_;
  const int64_t in_size_, out_size_;
};

}  // namespace

template <>
void sparse_multiply<Isa::CPU_CAPABILITY>(const SparseProduct& product) {
  const auto run = [&]<class T>() {
    std::visit(
        [&]<class Index>(const CsrArrays<Index>& pattern) {
          Multiplier<T, Index>(product, pattern).run();
        },
        product.pattern);
  };
  // Unsigned arithmetic wraps around as torch's int32 does.
  if (product.dtype == at::kInt) return run.operator()<uint32_t>();
  with_compute_type(product.dtype, run);
}

}  // namespace tsa::cpu
