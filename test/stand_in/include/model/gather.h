// Calls that move 32-bit elements within UB. None may write over its source.
#pragma once

#include "tensor.h"

namespace stand_in {

template <typename T>
constexpr bool kIsWord = kOneOf<T, int32_t, uint32_t, float>;

}  // namespace stand_in

namespace AscendC {

// For ordering, this reads all of `src` from its lowest offset to its highest.
template <typename T>
[[gnu::noinline]] void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                              const LocalTensor<uint32_t>& srcOffset, const uint32_t srcBaseAddr,
                              const uint32_t count) {
  using namespace stand_in;
  static_assert(kIsWord<T>, "Gather: only 32-bit types are modelled");
  const uint32_t* const offsets = data_of(srcOffset);
  const Local list = place_of(srcOffset), from = place_of(src);
  // A list that is too short fails below.
  const size_t listed = list.limit - list.data >= ptrdiff_t(count * sizeof(uint32_t)) ? count : 0;
  uint32_t lowest = listed > 0 ? UINT32_MAX : 0, highest = 0, bits = srcBaseAddr;
  for (size_t i = 0; i < listed; ++i) {
    lowest = offsets[i] < lowest ? offsets[i] : lowest;
    highest = offsets[i] > highest ? offsets[i] : highest;
    bits |= offsets[i];
  }
  if (bits % sizeof(T) != 0) fail("alignment", "Gather: an offset splits an element");

  const Operand span{
      {from.data + srcBaseAddr + lowest, from.limit}, highest - lowest + sizeof(T), sizeof(T)};
  if (!issue_vector("Gather", count, {operand_of(dst, count)},
                    {operand_of(srcOffset, count), {from, 0}, span}, Overlap::kNone)) {
    return;
  }
  T* const out = data_of(dst);
  const T* const in = data_of(src) + srcBaseAddr / sizeof(T);
  for (size_t i = 0; i < count; ++i) out[i] = in[offsets[i] / sizeof(T)];
}

struct GatherMaskParams {
  GatherMaskParams(uint8_t blockStride, uint16_t repeats, uint16_t repeatStride0,
                   uint8_t repeatStride1)
      : src0BlockStride(blockStride),
        repeatTimes(repeats),
        src0RepeatStride(repeatStride0),
        src1RepeatStride(repeatStride1) {}

  uint8_t src0BlockStride;
  uint16_t repeatTimes, src0RepeatStride;
  uint8_t src1RepeatStride;
};

// Pattern 1 keeps the even elements of whole repeats, and pattern 2 the odd ones.
template <typename T>
[[gnu::noinline]] void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                                  const uint8_t src1Pattern, const bool reduceMode,
                                  const uint32_t /*mask*/, const GatherMaskParams& params,
                                  uint64_t& rsvdCnt) {
  using namespace stand_in;
  static_assert(kIsWord<T>, "GatherMask: only 32-bit types are modelled");
  if (src1Pattern < 1 || src1Pattern > 2 || reduceMode || params.src0BlockStride != 1 ||
      params.src0RepeatStride != 8 || params.src1RepeatStride != 0) {
    fail("mode", "GatherMask is modelled for patterns 1 and 2 on whole, contiguous repeats");
  }
  const size_t count = params.repeatTimes * kRepeatBytes / sizeof(T);
  rsvdCnt = count / 2;
  if (!issue_vector("GatherMask", count, {operand_of(dst, rsvdCnt)}, {operand_of(src0, count)},
                    Overlap::kNone)) {
    return;
  }
  for (size_t i = 0; i < rsvdCnt; ++i) data_of(dst)[i] = data_of(src0)[2 * i + src1Pattern - 1];
}

struct BrcbRepeatParams {
  BrcbRepeatParams(uint16_t blockStride, uint16_t repeatStride)
      : dstBlkStride(blockStride), dstRepStride(repeatStride) {}

  uint16_t dstBlkStride, dstRepStride;
};

// Each repeat takes 8 elements, and fills a block with each.
template <typename T>
[[gnu::noinline]] void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                            const uint8_t repeatTime, const BrcbRepeatParams& params) {
  using namespace stand_in;
  static_assert(kIsWord<T>, "Brcb: only 32-bit types are modelled");
  if (params.dstBlkStride != 1 || params.dstRepStride != 8) {
    fail("mode", "Brcb is modelled for a contiguous destination");
  }
  const size_t count = repeatTime * kRepeatBytes / sizeof(T);
  if (!issue_vector("Brcb", count, {operand_of(dst, count)}, {operand_of(src, count / 8)},
                    Overlap::kNone)) {
    return;
  }
  for (size_t i = 0; i < count; ++i) data_of(dst)[i] = data_of(src)[i / 8];
}

}  // namespace AscendC
