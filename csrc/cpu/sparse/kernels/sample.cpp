// The entries of a dense product at a CSR pattern.
#include "csrc/cpu/memory.h"
#include "csrc/cpu/sparse/kernels.h"
#include "csrc/cpu/sparse/kernels/csr_rows.h"

namespace tsa::cpu {
namespace {

template <class T, class Index>
void sample_rows(const CsrArrays<Index>& pattern, int64_t first, int64_t end, const T* a,
                 const T* __restrict b, T* __restrict out, int64_t depth, Scratch<T>& scratch) {
  const Index *crow = pattern.crow, *col = pattern.col;
  if (depth != 1) {
    for (int64_t row = first, p = crow[first]; row < end; ++row) {
      for (const int64_t last = crow[row + 1]; p < last; ++p) {
        out[p] = dot(a + row * depth, b + col[p] * depth, depth);
      }
    }
    return;
  }

  const int64_t begin = crow[first], count = crow[end] - begin;
  T* factors = scratch.reserve(count + kRowSlack);
  spread_rows(crow, first, end, a, factors);
  multiply_gathered(factors, b, col + begin, out + begin, count);
}

template <class T, class Index>
void run(const SparseSample& sample, const CsrArrays<Index>& pattern) {
  const int64_t depth = sample.depth;
  const int64_t parts = threads_for(sample.groups * pattern.work() * (1 + depth / 4));
  for_each_part(parts, [&](int64_t part) {
    Scratch<T> scratch;
    pattern.for_each_block(
        pattern.first_row_of(part, parts), pattern.first_row_of(part + 1, parts),
        [&](int64_t first, int64_t end) {
          for (int64_t group = 0; group < sample.groups; ++group) {
            stop_if_interrupted<16>(group);
            sample_rows(pattern, first, end,
                        static_cast<const T*>(sample.a) + group * pattern.rows * depth,
                        static_cast<const T*>(sample.b) + group * pattern.columns * depth,
                        static_cast<T*>(sample.out) + group * pattern.nnz, depth, scratch);
          }
        });
  });
}

}  // namespace

template <>
void sparse_sample<Isa::CPU_CAPABILITY>(const SparseSample& sample) {
  with_compute_type(sample.dtype, [&]<class T>() {
    std::visit([&](const auto& pattern) { run<T>(sample, pattern); }, sample.pattern);
  });
}

}  // namespace tsa::cpu
