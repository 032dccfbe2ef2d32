// Reductions of the first `count` elements.
#pragma once

#include "elementwise.h"

namespace AscendC {

template <typename T>
[[gnu::noinline]] void ReduceMax(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                 const LocalTensor<T>& sharedTmpBuffer, const int32_t count,
                                 bool calIndex = false) {
  using namespace stand_in;
  static_assert(kOneOf<T, half, float>, "ReduceMax: unsupported type");
  if (calIndex) fail("mode", "the index of ReduceMax is not modelled");

  // On 2201 each repeat leaves a value and an index in the scratch buffer, which may be src or dst.
  const size_t repeats = round_up(count * sizeof(T), kRepeatBytes) / kRepeatBytes;
  const size_t scratch = kArch == 2201 ? round_up(2 * repeats * sizeof(T), kBlockBytes) : 0;
  if (!issue_vector(
          "ReduceMax", count,
          {{place_of(dst), sizeof(T), 2 * sizeof(T)}, {place_of(sharedTmpBuffer), scratch}},
          {operand_of(src, count)}, Overlap::kAny)) {
    return;
  }

  const T* const in = data_of(src);
  float largest = widen(in[0]);
  for (int32_t i = 1; i < count; ++i) largest = maximum(largest, widen(in[i]));
  __builtin_memset(place_of(sharedTmpBuffer).data, kPoison, scratch);
  *data_of(dst) = T(largest);
}

}  // namespace AscendC
