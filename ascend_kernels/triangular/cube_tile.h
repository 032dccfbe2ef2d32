// One tile of a float32 matrix product on a cube core, from row-major or column-major operands.
//
//   tile.start();  tile.add(a, b) for each step of depth;  tile.store(out);
//
// An operand goes from GM to L1, then to L0A or L0B, in fractals: the cube unit's pieces of 16 by 8
// floats, with the 8 along the depth. The queues let the loads of one step overlap the product of
// the one before.
//
// In KiB: L1 2 x 2 x 32, L0A and L0B 2 x 32 each, L0C 2 x 64.
#pragma once

#include "ascend_kernels/triangular/blocks.h"

namespace tsa::ascend {

constexpr int32_t kCubeDepth = 64;
constexpr int32_t kFractalLines = 16;
constexpr int32_t kFractalFloats = kFractalLines * kBlockWords;

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
constexpr bool kIs950 = true;
#else
constexpr bool kIs950 = false;
#endif

struct CubeOperand {
  TSA_KERNEL_FN int32_t depth() const { return is_transposed ? lines.count : lines.length; }
  TSA_KERNEL_FN int32_t breadth() const { return is_transposed ? lines.length : lines.count; }

  Lines lines;
  bool is_transposed;  // its lines run across the depth
};

template <TPosition L1, TPosition L0>
class OperandPath {
 public:
  TSA_KERNEL_FN OperandPath() {
    GetTPipePtr()->InitBuffer(l1_, 2, kCubeTile * kCubeDepth * kWordBytes);
    GetTPipePtr()->InitBuffer(l0_, 2, kCubeTile * kCubeDepth * kWordBytes);
  }

  TSA_KERNEL_FN LocalTensor<float> load(const CubeOperand& operand) {
    LocalTensor<float> staged = l1_.template AllocTensor<float>();
    stage(staged, operand);
    l1_.EnQue(staged);
    staged = l1_.template DeQue<float>();
    const LocalTensor<float> fractals = l0_.template AllocTensor<float>();
    arrange(fractals, staged, operand);
    l1_.FreeTensor(staged);
    l0_.EnQue(fractals);
    return l0_.template DeQue<float>();
  }

  TSA_KERNEL_FN void release(LocalTensor<float>& fractals) { l0_.FreeTensor(fractals); }

 private:
  // Copies the operand to L1 in bands of lines, each band stored one column of blocks after
  // another. The A2 transposes only pairs of fractals that are adjacent, so a transposed operand
  // there has bands of 16 lines. Otherwise one band holds all the lines.
  TSA_KERNEL_FN static void stage(const LocalTensor<float>& staged, const CubeOperand& operand) {
    const Lines& lines = operand.lines;
    const int32_t band =
        operand.is_transposed && !kIs950 ? kFractalLines : round_up(lines.count, kFractalLines);
    const int32_t band_floats = band * round_up(lines.length, kFractalLines);
    // The pitch is a 16-bit field, so lines that lie further apart go one at a time.
    const int32_t at_once = lines.pitch <= 65535 ? band : 1;

    AscendC::Nd2NzParams params;
    params.ndNum = 1;
    params.dValue = lines.length;
    params.srcDValue = at_once > 1 ? lines.pitch : lines.length;
    params.dstNzC0Stride = band;
    params.dstNzNStride = 1;
    for (int32_t line = 0; line < lines.count; line += at_once) {
      params.nValue = lesser(at_once, lines.count - line);
      AscendC::DataCopy(staged[line / band * band_floats + line % band * kBlockWords],
                        lines.first[line * lines.pitch], params);
    }
  }

#if defined(__NPU_ARCH__) && __NPU_ARCH__ == 3510
  // In both L0A and L0B, consecutive fractals run across the depth.
  TSA_KERNEL_FN static void arrange(const LocalTensor<float>& fractals,
                                    const LocalTensor<float>& staged, const CubeOperand& operand) {
    const int32_t across = divide_up(operand.breadth(), kFractalLines);
    AscendC::LoadData2DParamsV2 params;
    params.mStep = divide_up(operand.lines.count, kFractalLines);
    params.kStep = operand.is_transposed ? 2 * across : divide_up(operand.depth(), kBlockWords);
    params.srcStride = params.mStep;
    params.dstStride = across;
    params.ifTranspose = operand.is_transposed;
    AscendC::LoadData(fractals, staged, params);
  }
#else
  // Consecutive fractals run along the depth in L0A, and across it in L0B.
  TSA_KERNEL_FN static void arrange(const LocalTensor<float>& fractals,
                                    const LocalTensor<float>& staged, const CubeOperand& operand) {
    constexpr bool kIsA = L0 == TPosition::A2;
    const int32_t across = divide_up(operand.breadth(), kFractalLines);
    if (operand.is_transposed) {
      const int32_t along = 2 * divide_up(operand.depth(), kFractalLines);
      AscendC::LoadData2dTransposeParams params;
      params.repeatTimes = across;
      params.srcStride = 1;
      params.dstGap = kIsA ? along - 1 : 0;
      params.dstFracGap = kIsA ? 0 : across - 1;
      for (int32_t p = 0; p < along; p += 2) {
        AscendC::LoadDataWithTranspose(fractals[(kIsA ? p : p * across) * kFractalFloats],
                                       staged[p * across * kFractalFloats], params);
      }
    } else {
      const int32_t along = divide_up(operand.depth(), kBlockWords);
      AscendC::LoadData2DParams params;
      params.repeatTimes = kIsA ? along : along * across;
      params.srcStride = kIsA ? across : 1;
      for (int32_t i = 0; i < (kIsA ? across : 1); ++i) {
        AscendC::LoadData(fractals[i * along * kFractalFloats], staged[i * kFractalFloats], params);
      }
    }
  }
#endif

  AscendC::TQue<L1, 1> l1_;
  AscendC::TQue<L0, 1> l0_;
};

class CubeTile {
 public:
  TSA_KERNEL_FN CubeTile() {
    GetTPipePtr()->InitBuffer(results_, 2, kCubeTile * kCubeTile * kWordBytes);
    AscendC::SetHF32Mode(AscendC::HF32Mode::DISABLE);
  }

  TSA_KERNEL_FN void start() {
    sums_ = results_.AllocTensor<float>();
    is_empty_ = true;
  }

  // The operands' padding needs no clearing: the cube unit ignores it along the depth, and the
  // results for padded rows and columns are not stored.
  TSA_KERNEL_FN void add(const CubeOperand& a, const CubeOperand& b) {
    LocalTensor<float> left = a_path_.load(a), right = b_path_.load(b);
    AscendC::MmadParams params;
    params.m = a.breadth() == 1 ? kFractalLines : a.breadth();  // 1 would select another layout
    params.n = b.breadth();
    params.k = a.depth();
    params.cmatrixInitVal = is_empty_;
    params.kDirectionAlign = a.is_transposed && !kIs950;
    AscendC::Mmad(sums_, left, right, params);
    // The cube unit keeps successive products in order by itself only if they are large, so a small
    // one needs a barrier.
    if ((params.m / kFractalLines) * (params.n / kFractalLines) < 10) {
      AscendC::PipeBarrier<PIPE_M>();
    }
    a_path_.release(left);
    b_path_.release(right);
    is_empty_ = false;
  }

  TSA_KERNEL_FN void store(const Lines& rows) {
    results_.EnQue(sums_);
    sums_ = results_.DeQue<float>();
    AscendC::FixpipeParamsV220 params;
    params.mSize = rows.count;
    params.nSize = rows.length;
    params.srcStride = round_up(rows.count, kFractalLines);
    params.dstStride = rows.pitch;
#ifdef __NPU_ARCH__  // the host pass lacks this overload
    AscendC::Fixpipe(rows.first, sums_, params);
#endif
    results_.FreeTensor(sums_);
  }

 private:
  OperandPath<TPosition::A1, TPosition::A2> a_path_;
  OperandPath<TPosition::B1, TPosition::B2> b_path_;
  AscendC::TQue<TPosition::CO1, 1> results_;
  LocalTensor<float> sums_;
  bool is_empty_;
};

}  // namespace tsa::ascend
