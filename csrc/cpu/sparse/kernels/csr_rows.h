// Spreads one number per row over the row's entries, and sums the entries by row, with no branch
// per short row. Those branches, not the arithmetic, are what slows the plain CSR loop down.
#pragma once

#include <bit>

#include "csrc/cpu/kernels/simd.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

// The functions here may read or write this many elements past the last entry, so buffers need that
// much padding.
constexpr int kRowSlack = 16;

// Scalar loads into short vectors beat the gather instructions of most CPUs.
template <class T>
constexpr int kGatherWidth = std::min<int>(kFullWidth<T>, 16 / sizeof(T));

template <class T, class Index>
TSA_KERNEL_FN Pack<T, kGatherWidth<T>> gather(const T* x, const Index* at) {
  constexpr int kWidth = kGatherWidth<T>;
  using Lane = MovedAs<T>;
  return [=]<int... I>(std::integer_sequence<int, I...>) TSA_INLINE {
    return std::bit_cast<Pack<T, kWidth>>(
        Pack<Lane, kWidth>{load<1>(reinterpret_cast<const Lane*>(x + at[I]))...});
  }(std::make_integer_sequence<int, kWidth>());
}

// out[p] = factors[p] * x[col[p]]
template <class T, class Index>
void multiply_gathered(const T* factors, const T* x, const Index* col, T* out, int64_t count) {
  // Prefetches the next block of rows. Otherwise it would be fetched only when it is checked, and
  // the check has too little work to hide that wait.
  constexpr int kWidth = kGatherWidth<T>, kLine = 16, kNextBlock = 4096;
  int64_t p = 0;
  for (; p + kLine <= count; p += kLine) {
    __builtin_prefetch(col + p + kNextBlock, 0, 2);
    __builtin_prefetch(factors + p + kNextBlock, 0, 2);
    TSA_UNROLL
    for (int64_t q = p; q < p + kLine; q += kWidth)
      store(out + q, load<kWidth>(factors + q) * gather(x, col + q));
  }
  for (; p < count; ++p) out[p] = factors[p] * x[col[p]];
}

// Gives each entry of rows [first, end) its row's number. entries[0] is the first row's first.
template <class T, class Index>
void spread_rows(const Index* crow, int64_t first, int64_t end, const T* per_row, T* entries) {
  constexpr int kWidth = kFullWidth<T>;
  entries -= crow[first];
  for (int64_t row = first; row < end; ++row) {
    // What a vector writes past its row, later rows overwrite.
    std::array<T, kWidth> repeated;
    repeated.fill(per_row[row]);
    int64_t p = crow[row];
    do store(entries + p, repeated);
    while ((p += kWidth) < crow[row + 1]);
  }
}

// Sums the entries of each row, a vector of rows at a time. Rows of up to `Span` entries take no
// branch, if vectors are wide enough. entries[0] is the first row's first.
template <int Span, class T, class Index>
void sum_rows(const Index* crow, int64_t first, int64_t end, const T* entries, T* per_row) {
  static constexpr int kWidth = std::min(Span, kFullWidth<T>), kPieces = std::min(Span / kWidth, 4);
  static constexpr int kReals = kRealsIn<T>, kLanes = kWidth * kReals;
  using Vector = Pack<RealOf<T>, kLanes>;
  using Bits = std::conditional_t<sizeof(RealOf<T>) == 4, int32_t, int64_t>;
  static constexpr auto kOnesThenZeros = [] {
    std::array<Bits, (1 + kPieces) * kLanes> masks{};
    std::fill_n(masks.begin(), kLanes, -1);
    return masks;
  }();
  entries -= crow[first];

  // Up to kWidth entries from p on, and zeros from `last` on.
  const auto piece = [=](int64_t p, int64_t last) TSA_INLINE {
    const int64_t beyond = std::max<int64_t>(p + kWidth - last, 0);
    return Vector(load<kLanes>(kOnesThenZeros.data() + beyond * kReals) &
                  load<kLanes>(reinterpret_cast<const Bits*>(entries + p)));
  };
  const auto partial_sums = [=](int64_t row) TSA_INLINE {
    const int64_t begin = crow[row], last = crow[row + 1];
    Vector sums = piece(begin, last);
    TSA_UNROLL
    for (int i = 1; i < kPieces; ++i) sums += piece(begin + i * kWidth, last);
    for (int64_t p = begin + kPieces * kWidth; __builtin_expect(p < last, 0); p += kWidth)
      sums += piece(p, last);
    return sums;
  };
  const auto add_pairs = [](Vector a, Vector b) TSA_INLINE {
    return shuffle<[](int i) { return 2 * i - i % kReals; }>(a, b) +
           shuffle<[](int i) { return 2 * i - i % kReals + kReals; }>(a, b);
  };

  int64_t row = first;
  for (; row + kWidth <= end; row += kWidth) {
    Vector sums[kWidth];
    TSA_UNROLL
    for (int i = 0; i < kWidth; ++i) sums[i] = partial_sums(row + i);
    TSA_UNROLL
    for (int i = 0; i + 1 < kWidth; ++i) {
      sums[i] = add_pairs(sums[2 * i % kWidth], sums[(2 * i + 1) % kWidth]);
    }
    store(per_row + row, sums[kWidth - 2]);
  }
  for (; row < end; ++row) {
    per_row[row] = std::reduce(entries + crow[row], entries + crow[row + 1]);
  }
}

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
