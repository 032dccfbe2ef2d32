// Copies and conversions for arrays whose dtype is known only at run time. On chip, 16-bit numbers
// sit at the start of the floats that would have held them.
#pragma once

#include "ascend_kernels/banded/tiling.h"
#include "ascend_kernels/common/kernel.h"

namespace tsa::ascend {

TSA_KERNEL_FN int64_t size_of(Dtype dtype) { return dtype == Dtype::kFloat ? 4 : 2; }

TSA_KERNEL_FN uint64_t address_in(const BandedArray& array, int64_t group, int64_t element) {
  return array.address + (group * array.group_stride + element) * size_of(array.dtype);
}

// Copies `count` lines between GM and UB. `length` and the pitches are in bytes.
template <bool Load>
TSA_KERNEL_FN void copy_lines(const LocalTensor<float>& ub, int64_t ub_pitch, uint64_t address,
                              int64_t gm_pitch, int64_t count, int64_t length) {
  if (gm_pitch == length && ub_pitch == length) {
    gm_pitch = ub_pitch = length *= count;
    count = 1;
  }
  const int64_t gm_gap = gm_pitch - length;
  const uint32_t ub_gap = (ub_pitch - length) / 32;
  // The instruction holds the gap between lines in 32 bits, so lines further apart go one by one.
  const int64_t at_once = gm_gap >> 32 ? 1 : count;

  for (int64_t line = 0; line < count; line += at_once) {
    GlobalTensor<uint16_t> gm;
    gm.SetGlobalBuffer(reinterpret_cast<__gm__ uint16_t*>(address + line * gm_pitch),
                       ((at_once - 1) * gm_pitch + length) / 2);
    const LocalTensor<uint16_t> local = ub.ReinterpretCast<uint16_t>()[line * ub_pitch / 2];
    AscendC::DataCopyExtParams params;
    params.blockCount = at_once;
    params.blockLen = length;
    params.srcStride = Load ? static_cast<uint32_t>(gm_gap) : ub_gap;
    params.dstStride = Load ? ub_gap : static_cast<uint32_t>(gm_gap);
    if constexpr (Load) {
      AscendC::DataCopyPad(local, gm, params, AscendC::DataCopyPadExtParams<uint16_t>());
    } else {
      AscendC::DataCopyPad(gm, local, params);
    }
  }
}

TSA_KERNEL_FN void to_floats(const LocalTensor<float>& floats, const LocalTensor<float>& raw,
                             Dtype dtype, int32_t count) {
  constexpr auto kExact = AscendC::RoundMode::CAST_NONE;
  if (dtype == Dtype::kFloat) {
    AscendC::Muls(floats, raw, 1.0f, count);
  } else if (dtype == Dtype::kHalf) {
    AscendC::Cast(floats, raw.ReinterpretCast<half>(), kExact, count);
  } else {
    AscendC::Cast(floats, raw.ReinterpretCast<bfloat16_t>(), kExact, count);
  }
  vector_barrier();
}

TSA_KERNEL_FN void from_floats(const LocalTensor<float>& raw, const LocalTensor<float>& floats,
                               Dtype dtype, int32_t count) {
  constexpr auto kNearest = AscendC::RoundMode::CAST_RINT;
  if (dtype == Dtype::kFloat) {
    AscendC::Muls(raw, floats, 1.0f, count);
  } else if (dtype == Dtype::kHalf) {
    AscendC::Cast(raw.ReinterpretCast<half>(), floats, kNearest, count);
  } else {
    AscendC::Cast(raw.ReinterpretCast<bfloat16_t>(), floats, kNearest, count);
  }
  vector_barrier();
}

}  // namespace tsa::ascend
