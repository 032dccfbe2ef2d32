// Copies between GM and UB.
#pragma once

#include "tensor.h"

namespace AscendC {

struct DataCopyExtParams {
  using Gap = std::conditional_t<stand_in::kArch == 3510, int64_t, uint32_t>;

  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t len, Gap srcGap, Gap dstGap, uint32_t reserved)
      : blockCount(count), blockLen(len), srcStride(srcGap), dstStride(dstGap), rsv(reserved) {}

  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  Gap srcStride = 0;
  Gap dstStride = 0;
  uint32_t rsv = 0;
};

template <typename T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool pad, uint8_t left, uint8_t right, T value)
      : isPad(pad), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue{};
};

template <typename T>
constexpr bool kCopyable = stand_in::kOneOf<T, int8_t, uint8_t, int16_t, uint16_t, half, bfloat16_t,
                                            int32_t, uint32_t, float, int64_t, uint64_t, double> ||
                           (stand_in::kArch == 3510 && std::is_same_v<T, bool>);

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& copy, const DataCopyPadExtParams<T>& pad) {
  static_assert(kCopyable<T>, "DataCopyPad: unsupported type");
  // Without explicit padding, the alignment tail does not get paddingValue even if isPad is set.
  const bool filled = pad.isPad && (pad.leftPadding != 0 || pad.rightPadding != 0);
  stand_in::load_rows(place_of(dst), place_of(src),
                      {copy.blockCount, copy.blockLen, sizeof(T), copy.srcStride, copy.dstStride},
                      {pad.leftPadding * sizeof(T), pad.rightPadding * sizeof(T),
                       filled ? &pad.paddingValue : nullptr});
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& copy) {
  static_assert(kCopyable<T>, "DataCopyPad: unsupported type");
  stand_in::store_rows(place_of(dst), place_of(src),
                       {copy.blockCount, copy.blockLen, sizeof(T), copy.dstStride, copy.srcStride});
}

}  // namespace AscendC
