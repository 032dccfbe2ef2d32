// half and bfloat16_t, in software: GCC 12 has no 16-bit float type that all hosts share.
#pragma once

#include <cstdint>
#include <type_traits>

namespace stand_in {

template <typename T, typename... Allowed>
constexpr bool kOneOf = (std::is_same_v<T, Allowed> || ...);

constexpr uint32_t bits_of(float x) { return __builtin_bit_cast(uint32_t, x); }
constexpr float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

// Drops the low `n` bits, rounding to nearest with ties to even.
constexpr uint32_t round_off(uint32_t bits, int n) {
  return (bits + (1u << (n - 1)) - 1 + ((bits >> n) & 1)) >> n;
}

constexpr uint16_t half_bits(float x) {
  const uint32_t sign = (bits_of(x) >> 16) & 0x8000;
  const float size = float_of(bits_of(x) & 0x7fffffff);
  if (size != size) return sign | 0x7e00;
  if (size >= 65520.0f) return sign | 0x7c00;
  // Floats in [0.5, 1) are spaced as subnormal halves are, so the addition does the rounding.
  if (size < 0x1p-14f) return sign | (bits_of(size + 0.5f) - bits_of(0.5f));
  return sign | round_off(bits_of(size) - ((127 - 15) << 23), 13);
}

constexpr float half_value(uint16_t bits) {
  const uint32_t sign = uint32_t(bits & 0x8000) << 16;
  const uint32_t size = bits & 0x7fff;
  if (size >= 0x7c00) return float_of(sign | 0x7f800000 | (size << 13));
  if (size < 0x0400) return float_of(sign | bits_of(size * 0x1p-24f));
  return float_of(sign | ((size << 13) + ((127 - 15) << 23)));
}

}  // namespace stand_in

#ifdef STAND_IN_ADDRESS_SPACES
// A built-in type, as on the chip: a struct cannot be copied out of an address space.
using half = _Float16;
#else
struct half {
  half() = default;
  constexpr half(float x) : bits(stand_in::half_bits(x)) {}
  constexpr operator float() const { return stand_in::half_value(bits); }

  uint16_t bits;
};
#endif

// No conversion to float: scalar code has no bfloat16 arithmetic, so a kernel uses Cast.
struct bfloat16_t {
  bfloat16_t() = default;
  constexpr bfloat16_t(float x)
      : bits(x != x ? 0x7fc0 : stand_in::round_off(stand_in::bits_of(x), 16)) {}

  uint16_t bits;
};

namespace stand_in {

// The type in which the model computes. Integers are wide enough to wrap only when stored.
constexpr float widen(float x) { return x; }
constexpr float widen(half x) { return x; }
constexpr float widen(bfloat16_t x) { return float_of(uint32_t(x.bits) << 16); }
constexpr int64_t widen(int16_t x) { return x; }
constexpr int64_t widen(int32_t x) { return x; }

}  // namespace stand_in
