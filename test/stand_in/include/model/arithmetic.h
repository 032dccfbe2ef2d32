// Element-wise arithmetic on the first `count` elements.
#pragma once

#include "elementwise.h"

namespace AscendC {

template <typename T>
constexpr bool kHalfOrFloat = stand_in::kOneOf<T, half, float>;

template <typename T>
constexpr bool kArithmetic = stand_in::kOneOf<T, half, float, int16_t, int32_t> ||
                             (stand_in::kArch == 3510 && std::is_same_v<T, bfloat16_t>);

#define STAND_IN_TENSOR_CALL(Name, result)                                                       \
  template <typename T>                                                                          \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,   \
            const int32_t& count) {                                                              \
    static_assert(kArithmetic<T>, #Name ": unsupported type");                                   \
    stand_in::elementwise(#Name, count, [](auto a, auto b) { return result; }, dst, src0, src1); \
  }

#define STAND_IN_SCALAR_CALL(Name, result)                                              \
  template <typename T>                                                                 \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalarValue, \
            const int32_t& count) {                                                     \
    static_assert(kArithmetic<T>, #Name ": unsupported type");                          \
    const auto b = stand_in::widen(scalarValue);                                        \
    stand_in::elementwise(#Name, count, [b](auto a) { return result; }, dst, src);      \
  }

// clang-format off
STAND_IN_TENSOR_CALL(Add, a + b)
STAND_IN_TENSOR_CALL(Sub, a - b)
STAND_IN_TENSOR_CALL(Mul, a * b)
STAND_IN_TENSOR_CALL(Max, stand_in::maximum(a, b))
STAND_IN_TENSOR_CALL(Min, stand_in::minimum(a, b))
STAND_IN_SCALAR_CALL(Adds, a + b)
STAND_IN_SCALAR_CALL(Muls, a * b)
STAND_IN_SCALAR_CALL(Maxs, stand_in::maximum(a, b))
STAND_IN_SCALAR_CALL(Mins, stand_in::minimum(a, b))
// clang-format on

#undef STAND_IN_TENSOR_CALL
#undef STAND_IN_SCALAR_CALL

template <typename T>
void Div(const LocalTensor<T>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
         const int32_t& count) {
  static_assert(kHalfOrFloat<T>, "Div: unsupported type");
  stand_in::elementwise<stand_in::Accuracy::kOneUlp>(
      "Div", count, [](float a, float b) { return a / b; }, dst, src0, src1);
}

template <typename T>
void Sqrt(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count) {
  static_assert(kHalfOrFloat<T>, "Sqrt: unsupported type");
  stand_in::elementwise<stand_in::Accuracy::kOneUlp>(
      "Sqrt", count, [](float a) { return __builtin_sqrtf(a); }, dst, src);
}

template <typename T>
void Abs(const LocalTensor<T>& dst, const LocalTensor<T>& src, const int32_t& count) {
  static_assert(kHalfOrFloat<T>, "Abs: unsupported type");
  stand_in::elementwise("Abs", count, [](float a) { return __builtin_fabsf(a); }, dst, src);
}

// No document promises a fused multiply-add, so the product is rounded.
template <typename T, typename U>
void MulAddDst(const LocalTensor<T>& dst, const LocalTensor<U>& src0, const LocalTensor<U>& src1,
               const int32_t& count) {
  static_assert(kHalfOrFloat<T> && stand_in::kOneOf<U, T, half>, "MulAddDst: unsupported type");
  stand_in::elementwise(
      "MulAddDst", count, [](float a, float b, float sum) { return T(a * b) + sum; }, dst, src0,
      src1, dst);
}

template <typename T>
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& src, const T& scalarValue,
                const int32_t& count) {
  static_assert(stand_in::kOneOf<T, int16_t, int32_t>, "ShiftRight: unsupported type");
  constexpr int kWidth = 8 * sizeof(T);
  if (scalarValue < 0 || (stand_in::kArch == 2201 && scalarValue > kWidth)) {
    stand_in::fail("field-limit", "ShiftRight by %d bits of %d", scalarValue, kWidth);
  }
  const int shift = stand_in::minimum<int>(scalarValue, kWidth - 1);
  stand_in::elementwise("ShiftRight", count, [shift](T a) { return a >> shift; }, dst, src);
}

template <typename T>
[[gnu::noinline]] void Duplicate(const LocalTensor<T>& dst, const T& scalarValue,
                                 const int32_t& count) {
  static_assert(stand_in::kOneOf<T, int16_t, uint16_t, half, bfloat16_t, int32_t, uint32_t, float>,
                "Duplicate: unsupported type");
  if (!stand_in::issue_vector("Duplicate", count, {operand_of(dst, count)}, {})) return;
  const T value = scalarValue;
  for (T *out = data_of(dst), *end = out + count; out != end; ++out) *out = value;
}

template <typename T>
[[gnu::noinline]] void CreateVecIndex(LocalTensor<T> dst, const T& firstValue, uint32_t count) {
  static_assert(std::is_same_v<T, int32_t>, "CreateVecIndex: only int32_t is modelled");
  if (int64_t{firstValue} + count - 1 > INT32_MAX) {
    stand_in::fail("field-limit", "CreateVecIndex counts past the largest int32_t");
  }
  // The A2's library writes the first block with the scalar unit, without waiting for other pipes.
  if (stand_in::kArch == 2201 && count > 0) {
    constexpr stand_in::Event kWritten{PIPE_S, PIPE_V};
    const int id = stand_in::free_event_id(kWritten);
    dst.SetValue(0, firstValue);
    stand_in::set_flag(kWritten, id);
    stand_in::wait_flag(kWritten, id);
  }
  if (!stand_in::issue_vector("CreateVecIndex", count, {operand_of(dst, count)}, {})) return;
  for (uint32_t i = 0; i < count; ++i) data_of(dst)[i] = firstValue + i;
}

}  // namespace AscendC
