// Conversions between float and the 16-bit floats.
#pragma once

#include "tensor.h"

namespace AscendC {

enum class RoundMode : uint8_t { CAST_NONE, CAST_RINT };

template <typename T, typename U>
[[gnu::noinline]] void Cast(const LocalTensor<T>& dst, const LocalTensor<U>& src,
                            const RoundMode& roundMode, const uint32_t count) {
  constexpr bool kWidens = std::is_same_v<T, float> && stand_in::kOneOf<U, half, bfloat16_t>;
  constexpr bool kNarrows = std::is_same_v<U, float> && stand_in::kOneOf<T, half, bfloat16_t>;
  static_assert(kWidens || kNarrows, "Cast: unsupported type");
  if (kWidens && roundMode != RoundMode::CAST_NONE) {
    stand_in::fail("mode", "Cast to float takes CAST_NONE");
  }
  if (std::is_same_v<T, bfloat16_t> && roundMode != RoundMode::CAST_RINT) {
    stand_in::fail("mode", "Cast to bfloat16_t takes CAST_RINT, not CAST_NONE");
  }
  if (!stand_in::issue_vector("Cast", count, {operand_of(dst, count)}, {operand_of(src, count)})) {
    return;
  }
  T* const out = data_of(dst);
  const U* const in = data_of(src);
  for (size_t i = 0; i < count; ++i) out[i] = T(stand_in::widen(in[i]));
}

}  // namespace AscendC
