// Comparisons, which give one bit per element (lowest bit first), and selection by those bits.
#pragma once

#include "tensor.h"

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_TENSOR_SCALAR_MODE = 1, VSEL_TENSOR_TENSOR_MODE };

}  // namespace AscendC

namespace stand_in {

// Stands where an array is expected, with one value at every index.
template <typename T>
struct Repeated {
  T operator[](size_t) const { return value; }
  T value;
};

template <typename T, typename U, typename Right>
[[gnu::noinline]] void compare(U* bits, const T* left, Right right, AscendC::CMPMODE mode,
                               size_t count) {
  using AscendC::CMPMODE;
  static_assert(kOneOf<T, half, float, int32_t> || (kArch == 3510 && kOneOf<T, bfloat16_t>),
                "Compare: unsupported type");
  if (count * sizeof(T) % kRepeatBytes != 0) {
    fail("count", "a comparison of %zu elements skips those after the last whole 256 bytes", count);
  }
  if (kArch == 2201 && std::is_same_v<T, int32_t> && mode != CMPMODE::EQ) {
    fail("mode", "this chip compares int32_t with EQ only");
  }

  const auto run = [=](auto holds) {
    for (size_t first = 0; first < count; first += 32) {
      uint32_t word = 0;
      for (size_t i = 0; i < 32; ++i) {
        word |= holds(widen(left[first + i]), widen(right[first + i])) ? 1u << i : 0;
      }
      __builtin_memcpy(bits + first / 8, &word, sizeof word);
    }
  };
  switch (mode) {
    case CMPMODE::LT:
      return run([](auto a, auto b) { return a < b; });
    case CMPMODE::GT:
      return run([](auto a, auto b) { return a > b; });
    case CMPMODE::EQ:
      return run([](auto a, auto b) { return a == b; });
    case CMPMODE::LE:
      return run([](auto a, auto b) { return a <= b; });
    case CMPMODE::GE:
      return run([](auto a, auto b) { return a >= b; });
    case CMPMODE::NE:
      // On 2201 even this comparison is false for NaN.
      return run([](auto a, auto b) { return kArch == 2201 ? a < b || a > b : a != b; });
  }
}

template <typename T, typename U, typename Other>
[[gnu::noinline]] void select(T* out, const U* mask, const T* chosen, Other other, size_t count) {
  static_assert(
      kOneOf<T, half, float> || (kArch == 3510 && kOneOf<T, bfloat16_t, int16_t, int32_t>),
      "Select: unsupported type");
  static_assert(kOneOf<U, uint8_t, uint16_t, uint32_t, uint64_t>, "Select: unsupported mask type");
  const auto* bits = reinterpret_cast<const uint8_t*>(mask);
  for (size_t i = 0; i < count; ++i) out[i] = bits[i / 8] >> (i % 8) & 1 ? chosen[i] : other[i];
}

template <typename U>
Operand mask_of(const AscendC::LocalTensor<U>& mask, size_t count) {
  return {place_of(mask), (count + 7) / 8};
}

}  // namespace stand_in

namespace AscendC {

template <typename T, typename U>
void Compare(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const LocalTensor<T>& src1,
             CMPMODE cmpMode, uint32_t count) {
  static_assert(stand_in::kOneOf<U, int8_t, uint8_t>, "Compare: unsupported mask type");
  if (stand_in::issue_vector("Compare", count, {stand_in::mask_of(dst, count)},
                             {operand_of(src0, count), operand_of(src1, count)})) {
    stand_in::compare(data_of(dst), data_of(src0), data_of(src1), cmpMode, count);
  }
}

template <typename T, typename U>
void CompareScalar(const LocalTensor<U>& dst, const LocalTensor<T>& src0, const T src1Scalar,
                   CMPMODE cmpMode, uint32_t count) {
  static_assert(std::is_same_v<U, uint8_t>, "CompareScalar: unsupported mask type");
  if (stand_in::issue_vector("CompareScalar", count, {stand_in::mask_of(dst, count)},
                             {operand_of(src0, count)})) {
    stand_in::compare(data_of(dst), data_of(src0), stand_in::Repeated<T>{src1Scalar}, cmpMode,
                      count);
  }
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            const LocalTensor<T>& src1, SELMODE selMode, uint32_t count) {
  if (selMode != SELMODE::VSEL_TENSOR_TENSOR_MODE) {
    stand_in::fail("mode", "Select of two tensors takes VSEL_TENSOR_TENSOR_MODE");
  }
  if (stand_in::issue_vector(
          "Select", count, {operand_of(dst, count)},
          {stand_in::mask_of(selMask, count), operand_of(src0, count), operand_of(src1, count)})) {
    stand_in::select(data_of(dst), data_of(selMask), data_of(src0), data_of(src1), count);
  }
}

template <typename T, typename U>
void Select(const LocalTensor<T>& dst, const LocalTensor<U>& selMask, const LocalTensor<T>& src0,
            T src1, SELMODE selMode, uint32_t count) {
  if (selMode != SELMODE::VSEL_TENSOR_SCALAR_MODE) {
    stand_in::fail("mode", "Select of a tensor and a scalar takes VSEL_TENSOR_SCALAR_MODE");
  }
  if (stand_in::issue_vector("Select", count, {operand_of(dst, count)},
                             {stand_in::mask_of(selMask, count), operand_of(src0, count)})) {
    stand_in::select(data_of(dst), data_of(selMask), data_of(src0), stand_in::Repeated<T>{src1},
                     count);
  }
}

}  // namespace AscendC
