// What the cube calls ask of the modelled core. The numeric fields of their parameters are wider
// than the vendor's, so that a value which a chip would truncate is refused instead.
#pragma once

#include "machine.h"

enum QuantMode_t { NoQuant };

namespace AscendC {

struct Nd2NzParams {
  int64_t ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
  int64_t dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
};

struct LoadData2DParams {
  int64_t startIndex = 0, repeatTimes = 0, srcStride = 0, dstGap = 0, sid = 0, addrMode = 0;
  bool ifTranspose = false;
};

struct LoadData2dTransposeParams {
  int64_t startIndex = 0, repeatTimes = 0, srcStride = 0, dstGap = 0, dstFracGap = 0;
};

struct LoadData2DParamsV2 {
  int64_t mStartPosition = 0, kStartPosition = 0, mStep = 0, kStep = 0;
  int64_t srcStride = 0, dstStride = 0;
  bool ifTranspose = false;
};

struct MmadParams {
  int64_t m = 0, n = 0, k = 0, unitFlag = 0;
  bool cmatrixInitVal = true, kDirectionAlign = false;
  bool disableGemv = false;
};

struct FixpipeParamsV220 {
  int64_t nSize = 0, mSize = 0, srcStride = 0, dstStride = 0, ndNum = 1, unitFlag = 0;
  QuantMode_t quantPre = NoQuant;
  bool reluEn = false;
};

}  // namespace AscendC

namespace stand_in {

void load_l1(Local dst, Global src, const AscendC::Nd2NzParams& params);
void load_l0(Local dst, Local src, const AscendC::LoadData2DParams& params);
void load_l0(Local dst, Local src, const AscendC::LoadData2dTransposeParams& params);
void load_l0(Local dst, Local src, const AscendC::LoadData2DParamsV2& params);
void multiply(Local c, Local a, Local b, const AscendC::MmadParams& params);
void store_l0c(Global dst, Local src, const AscendC::FixpipeParamsV220& params);
void set_atomic_add(bool adds);

}  // namespace stand_in
