// The loop behind every element-wise call, and the ways in which a chip's floats are not IEEE's.
#pragma once

#include "tensor.h"

namespace stand_in {

template <typename T>
constexpr bool kIsFloat = kOneOf<T, half, bfloat16_t, float>;

template <typename T>
T flushed(T x) {
  constexpr float kSmallestNormal = std::is_same_v<T, half> ? 0x1p-14f : 0x1p-126f;
  return __builtin_fabsf(widen(x)) < kSmallestNormal ? T(widen(x) * 0.0f) : x;
}

// A neighbour of x. Its bits choose which one, so that runs repeat and errors do not all cancel.
template <typename T>
T perturbed(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>;
  const Bits bits = __builtin_bit_cast(Bits, x);
  const T moved = __builtin_bit_cast(T, Bits((bits * 0x9e3779b1u) >> 31 ? bits + 1 : bits - 1));
  return widen(x) != 0 && __builtin_isfinite(widen(x)) && __builtin_isfinite(widen(moved)) ? moved
                                                                                           : x;
}

template <typename T>
T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <typename T>
T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

// Sqrt and Div are only promised to 1 ulp, and on 3510 they always flush subnormals.
enum class Accuracy { kRounded, kOneUlp };

template <Accuracy accuracy = Accuracy::kRounded, typename T, typename Op, typename... Sources>
[[gnu::noinline]] void elementwise(const char* call, int32_t count, Op op,
                                   const AscendC::LocalTensor<T>& dst, const Sources&... sources) {
  if (!issue_vector(call, count, {operand_of(dst, count)}, {operand_of(sources, count)...})) return;

  T* const out = data_of(dst);
  const auto run = [=](auto filter, const auto*... in) {
#pragma GCC ivdep  // operands coincide or are apart: issue_vector has checked
    for (int32_t i = 0; i < count; ++i) out[i] = filter(T(op(widen(filter(in[i]))...)));
  };
  if constexpr (kIsFloat<T>) {
    if (flushes_subnormals() || (accuracy == Accuracy::kOneUlp && kArch == 3510)) {
      run([](auto x) { return flushed(x); }, data_of(sources)...);
    } else {
      run([](auto x) { return x; }, data_of(sources)...);
    }
    if (accuracy == Accuracy::kOneUlp && perturbs_ulp()) {
      for (int32_t i = 0; i < count; ++i) out[i] = perturbed(out[i]);
    }
  } else {
    run([](auto x) { return x; }, data_of(sources)...);
  }
}

}  // namespace stand_in
