// From GM to L1, and from L1 to L0A and L0B.
#include <algorithm>
#include <cstring>

#include "device.h"
#include "fractals.h"
#include "model/cube_machine.h"

namespace stand_in {
namespace {

void require_arch(int arch) {
  if (chip().arch != arch) fail("mode", "these parameters are for dav-%d", arch);
}

const float* source(Local src, int64_t fractal) {
  return access_floats(kL1, src, fractal * kFractalFloats, kFractalFloats, kBlockBytes, false);
}

float* destination(Local dst, int64_t fractal) {
  const Memory memory = memories[kL0B].holds(dst) ? kL0B : kL0A;
  return access_floats(memory, dst, fractal * kFractalFloats, kFractalFloats, kFractalBytes, true);
}

void copy_fractal(Local dst, int64_t to, Local src, int64_t from) {
  std::memcpy(destination(dst, to), source(src, from), kFractalBytes);
}

// A square is two fractals side by side, `step` apart in memory.
struct Square {
  int64_t first, step;
};

void transpose_square(Local dst, Square to, Local src, Square from) {
  const float* in[] = {source(src, from.first), source(src, from.first + from.step)};
  float* out[] = {destination(dst, to.first), destination(dst, to.first + to.step)};
  for (int i = 0; i < kFractalLines; ++i) {
    for (int j = 0; j < kFractalLines; ++j) {
      out[i / kLineFloats][j * kLineFloats + i % kLineFloats] =
          in[j / kLineFloats][i * kLineFloats + j % kLineFloats];
    }
  }
}

template <typename Params>
void check_repeats(const Params& params) {
  require_arch(2201);
  check_field("repeatTimes", params.repeatTimes, 0, 255);
  check_field("startIndex", params.startIndex, 0, 65535);
  check_field("srcStride", params.srcStride, 0, 65535);
  check_field("dstGap", params.dstGap, 0, 65535);
}

}  // namespace

// Each row is cut into blocks of 8 floats, the last filled with zeros. Missing rows are not filled.
void load_l1(Local dst, Global src, const AscendC::Nd2NzParams& params) {
  const Call call("DataCopy");
  const int64_t rows = params.nValue, columns = params.dValue;
  check_field("ndNum", params.ndNum, 0, 4095);
  check_field("nValue", rows, 0, 16384);
  check_field("dValue", columns, 0, 65535);
  check_field("srcNdMatrixStride", params.srcNdMatrixStride, 0, 65535);
  check_field("srcDValue", params.srcDValue, 1, 65535);
  check_field("dstNzC0Stride", params.dstNzC0Stride, 1, 16384);
  check_field("dstNzMatrixStride", params.dstNzMatrixStride, 0, 16384);
  if (params.dstNzNStride != 1) fail("mode", "only a dstNzNStride of 1 is modelled");
  if (columns > kLineFloats && params.dstNzC0Stride < rows) {
    fail("overlap", "one column of blocks writes over another");
  }
  if (rows == 0 || columns == 0) return;

  core.ordering.issue(PIPE_MTE2);
  for (int64_t matrix = 0; matrix < params.ndNum; ++matrix) {
    check_bounds(src, ((rows - 1) * params.srcDValue + columns) * sizeof(float));
    const auto* in = reinterpret_cast<const float*>(src.address);
    for (int64_t row = 0; row < rows; ++row) {
      core.gm.access(core.ordering, uintptr_t(in + row * params.srcDValue),
                     columns * sizeof(float));
    }
    for (int64_t column = 0; column < columns; column += kLineFloats) {
      const int64_t first = matrix * params.dstNzMatrixStride + column * params.dstNzC0Stride;
      float* out = access_floats(kL1, dst, first, rows * kLineFloats, kBlockBytes, true);
      std::fill_n(out, rows * kLineFloats, 0.0f);
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(in + row * params.srcDValue + column, std::min(kLineFloats, columns - column),
                    out + row * kLineFloats);
      }
    }
    src.address += params.srcNdMatrixStride * sizeof(float);
    core.counts.gm_bytes_read += rows * columns * sizeof(float);
  }
}

void load_l0(Local dst, Local src, const AscendC::LoadData2DParams& params) {
  const Call call("LoadData");
  check_repeats(params);
  if (params.ifTranspose || params.addrMode != 0) {
    fail("mode", "ifTranspose is for 16-bit types, and addrMode for GM");
  }
  core.ordering.issue(PIPE_MTE1);
  for (int64_t i = 0; i < params.repeatTimes; ++i) {
    copy_fractal(dst, i * (params.dstGap + 1), src, params.startIndex + i * params.srcStride);
  }
}

void load_l0(Local dst, Local src, const AscendC::LoadData2dTransposeParams& params) {
  const Call call("LoadDataWithTranspose");
  check_repeats(params);
  check_field("dstFracGap", params.dstFracGap, 0, 65535);
  const int64_t step = params.dstGap + 1, half_step = params.dstFracGap + 1;
  if (half_step % step == 0 && half_step / step < params.repeatTimes) {
    fail("overlap", "one repeat writes over another");
  }
  core.ordering.issue(PIPE_MTE1);
  for (int64_t i = 0; i < params.repeatTimes; ++i) {
    const int64_t square = params.startIndex + i * params.srcStride;
    transpose_square(dst, {i * step, half_step}, src, {2 * square, 1});
  }
}

// Source and destination are both columns of fractals, a stride apart.
void load_l0(Local dst, Local src, const AscendC::LoadData2DParamsV2& params) {
  const Call call("LoadData");
  require_arch(3510);
  check_field("mStep", params.mStep, 0, 255);
  check_field("kStep", params.kStep, 0, 255);
  check_field("dstStride", params.dstStride, 0, 65535);
  if (params.ifTranspose && params.kStep % 2 != 0) {
    fail("field-limit", "transposing floats takes an even kStep, not %ld", params.kStep);
  }
  core.ordering.issue(PIPE_MTE1);
  for (int64_t k = 0; k < params.kStep; k += params.ifTranspose ? 2 : 1) {
    for (int64_t m = 0; m < params.mStep; ++m) {
      const int64_t from =
          (params.kStartPosition + k) * params.srcStride + params.mStartPosition + m;
      if (params.ifTranspose) {
        transpose_square(dst, {2 * m * params.dstStride + k / 2, params.dstStride}, src,
                         {from, params.srcStride});
      } else {
        copy_fractal(dst, k * params.dstStride + m, src, from);
      }
    }
  }
}

}  // namespace stand_in
