// Calls in their strided form: each repeat covers the first `mask` of 64 elements, in 8 blocks.
// For ordering and overlap, an operand is all the UB from its first element to its last.
#pragma once

#include "elementwise.h"

namespace stand_in {

template <typename T>
struct Strided {
  static constexpr size_t kPerBlock = kBlockBytes / sizeof(T);

  size_t index(size_t repeat, size_t lane) const {
    return (repeat * repeat_stride + lane / kPerBlock * block_stride) * kPerBlock +
           lane % kPerBlock;
  }
  T& at(size_t repeat, size_t lane) const { return data_of(tensor)[index(repeat, lane)]; }

  Operand operand(size_t repeats, size_t mask) const {
    if (repeats == 0 || mask == 0) return operand_of(tensor, 0);
    return operand_of(tensor, round_up(index(repeats - 1, mask - 1) + 1, kPerBlock));
  }

  const AscendC::LocalTensor<T>& tensor;
  size_t block_stride, repeat_stride;
};

template <typename T>
T as_computed(T x) {
  if constexpr (kIsFloat<T>) return flushes_subnormals() ? flushed(x) : x;
  return x;
}

}  // namespace stand_in

namespace AscendC {

struct BinaryRepeatParams {
  BinaryRepeatParams(uint8_t dstBlk, uint8_t src0Blk, uint8_t src1Blk, uint8_t dstRep,
                     uint8_t src0Rep, uint8_t src1Rep)
      : dstBlkStride(dstBlk),
        src0BlkStride(src0Blk),
        src1BlkStride(src1Blk),
        dstRepStride(dstRep),
        src0RepStride(src0Rep),
        src1RepStride(src1Rep) {}

  uint8_t dstBlkStride, src0BlkStride, src1BlkStride, dstRepStride, src0RepStride, src1RepStride;
};

template <typename T>
[[gnu::noinline]] void Mul(const LocalTensor<T>& dst, const LocalTensor<T>& src0,
                           const LocalTensor<T>& src1, uint64_t mask, const uint8_t repeatTime,
                           const BinaryRepeatParams& params) {
  using namespace stand_in;
  static_assert(kOneOf<T, float, int32_t>, "Mul: only 32-bit types are modelled with strides");
  check_field("Mul's mask", mask, 0, 64);
  if (repeatTime > 1 && params.dstRepStride * kBlockBytes < mask * sizeof(T)) {
    fail("overlap", "Mul: one repeat writes over another");
  }
  const Strided<T> out{dst, params.dstBlkStride, params.dstRepStride};
  const Strided<T> a{src0, params.src0BlkStride, params.src0RepStride};
  const Strided<T> b{src1, params.src1BlkStride, params.src1RepStride};
  if (!issue_vector("Mul", mask * repeatTime, {out.operand(repeatTime, mask)},
                    {a.operand(repeatTime, mask), b.operand(repeatTime, mask)})) {
    return;
  }
  for (size_t repeat = 0; repeat < repeatTime; ++repeat) {
    for (size_t lane = 0; lane < mask; ++lane) {
      out.at(repeat, lane) = as_computed(
          T(widen(as_computed(a.at(repeat, lane))) * widen(as_computed(b.at(repeat, lane)))));
    }
  }
}

// One sum for each repeat, of neighbours first. dstRepStride counts elements.
template <typename T>
[[gnu::noinline]] void WholeReduceSum(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                      const int32_t mask, const int32_t repeatTime,
                                      const int32_t dstRepStride, const int32_t srcBlkStride,
                                      const int32_t srcRepStride) {
  using namespace stand_in;
  static_assert(std::is_same_v<T, float>, "WholeReduceSum: only float is modelled");
  check_field("WholeReduceSum's mask", mask, 0, 64);
  check_field("WholeReduceSum's repeatTime", repeatTime, 0, 255);
  for (const int32_t stride : {dstRepStride, srcBlkStride, srcRepStride}) {
    check_field("a stride of WholeReduceSum", stride, 0, 65535);
  }
  const Strided<T> in{src, size_t(srcBlkStride), size_t(srcRepStride)};
  const Operand sums{place_of(dst), ((repeatTime - 1) * dstRepStride + 1) * sizeof(T), sizeof(T)};
  if (!issue_vector("WholeReduceSum", mask * repeatTime, {sums}, {in.operand(repeatTime, mask)},
                    Overlap::kNone)) {
    return;
  }
  for (int32_t repeat = 0; repeat < repeatTime; ++repeat) {
    T terms[64] = {};
    for (int32_t lane = 0; lane < mask; ++lane) terms[lane] = as_computed(in.at(repeat, lane));
    for (int count = 32; count > 0; count /= 2) {
      for (int i = 0; i < count; ++i) terms[i] = as_computed(terms[2 * i] + terms[2 * i + 1]);
    }
    data_of(dst)[repeat * dstRepStride] = terms[0];
  }
}

}  // namespace AscendC
