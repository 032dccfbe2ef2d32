// The arithmetic that csrc/portable/banded_qr.h asks for, with one system per element of a UB tile.
// Every operation ends with a barrier, so the next may use its result.
#pragma once

#include "ascend_kernels/common.h"

namespace tsa::ascend {

class TileLanes {
 public:
  using Number = float;
  using Value = LocalTensor<float>;
  using Real = Value;
  using Mask = LocalTensor<float>;

  TSA_KERNEL_FN void init(AscendC::TPipe& pipe, int32_t tiles, int32_t lanes) {
    pipe.InitBuffer(buffer_, tiles * lanes * sizeof(float));
    pitch_ = count_ = lanes;
    allocate(zeros_, ones_, product_);
    fill(zeros_, 0);
    fill(ones_, 1);
  }

  TSA_KERNEL_FN void allocate(Value& tile) { tile = buffer_.Get<float>()[pitch_ * used_++]; }

  template <int Count>
  TSA_KERNEL_FN void allocate(Value (&tiles)[Count]) {
    for (int i = 0; i < Count; ++i) allocate(tiles[i]);
  }

  template <class First, class Second, class... Rest>
  TSA_KERNEL_FN void allocate(First& first, Second& second, Rest&... rest) {
    allocate(first);
    allocate(second, rest...);
  }

  // Operations cover whole vectors. The lanes past `systems` compute on junk that goes nowhere.
  TSA_KERNEL_FN void resize(int32_t systems) {
    systems_ = systems;
    count_ = divide_up(systems, kVectorFloats) * kVectorFloats;
  }

  TSA_KERNEL_FN int32_t systems() const { return systems_; }
  TSA_KERNEL_FN int32_t count() const { return count_; }
  TSA_KERNEL_FN const Value& zeros() const { return zeros_; }

  TSA_KERNEL_FN const Value& conj(const Value& x) const { return x; }
  TSA_KERNEL_FN const Value& as_value(const Value& x) const { return x; }

  TSA_KERNEL_FN void fill(const Value& d, float number) {
    AscendC::Duplicate(d, number, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void add(const Value& d, const Value& x, const Value& y) {
    AscendC::Add(d, x, y, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void sub(const Value& d, const Value& x, const Value& y) {
    AscendC::Sub(d, x, y, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void mul(const Value& d, const Value& x, const Value& y) {
    AscendC::Mul(d, x, y, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void mul_number(const Value& d, const Value& x, float number) {
    AscendC::Muls(d, x, number, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void add_product(const Value& d, const Value& x, const Value& y) {
    AscendC::MulAddDst(d, x, y, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void magnitude(const Value& d, const Value& x) {
    AscendC::Abs(d, x, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void max(const Value& d, const Value& x, const Value& y) {
    AscendC::Max(d, x, y, count_);
    vector_barrier();
  }

  TSA_KERNEL_FN void copy(const Value& d, const Value& x) { mul_number(d, x, 1); }
  TSA_KERNEL_FN void square(const Value& d, const Value& x) { mul(d, x, x); }
  TSA_KERNEL_FN void add_square(const Value& d, const Value& x) { add_product(d, x, x); }
  TSA_KERNEL_FN void sub_product(const Value& d, const Value& x, const Value& y) {
    mul(product_, x, y);
    sub(d, d, product_);
  }
  TSA_KERNEL_FN void dot(const Value& d, const Value& a, const Value& x, const Value& b,
                         const Value& y) {
    mul(d, a, x);
    add_product(d, b, y);
  }
  TSA_KERNEL_FN void cross(const Value& d, const Value& a, const Value& x, const Value& b,
                           const Value& y) {
    mul(product_, b, y);
    mul(d, a, x);
    sub(d, d, product_);
  }

  // Rsqrt is too rough for a rotation.
  TSA_KERNEL_FN void rsqrt(const Value& d, const Value& x) {
    AscendC::Sqrt(d, x, count_);
    vector_barrier();
    AscendC::Div(d, ones_, d, count_);
    vector_barrier();
  }

  // An exponent field E becomes 255 - E.
  TSA_KERNEL_FN void inverse_scale(const Value& d, const Value& x) {
    constexpr int32_t kMantissaBits = 23, kExponentUnit = 1 << kMantissaBits;
    const LocalTensor<int32_t> bits = d.ReinterpretCast<int32_t>();
    AscendC::ShiftRight(bits, x.ReinterpretCast<int32_t>(), kMantissaBits, count_);
    vector_barrier();
    AscendC::Muls(bits, bits, -kExponentUnit, count_);
    vector_barrier();
    AscendC::Adds(bits, bits, 255 * kExponentUnit, count_);
    vector_barrier();
  }

  TSA_KERNEL_FN void at_least(const Mask& mask, const Value& x, float number) {
    AscendC::CompareScalar(mask.ReinterpretCast<uint8_t>(), x, number, AscendC::CMPMODE::GE,
                           count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void keep(const Value& d, const Mask& mask, float number) {
    AscendC::Select(d, mask.ReinterpretCast<uint8_t>(), d, number,
                    AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void select(const Value& d, const Mask& mask, const Value& x, const Value& y) {
    AscendC::Select(d, mask.ReinterpretCast<uint8_t>(), x, y,
                    AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, count_);
    vector_barrier();
  }

  // Whether the mask is set for any system. The scalar unit waits for the answer.
  TSA_KERNEL_FN bool any(const Mask& mask) {
    const LocalTensor<uint32_t> words = mask.ReinterpretCast<uint32_t>();
    uint32_t bits = 0;
    synchronize<HardEvent::V_S>();
    for (int32_t first = 0; first < systems_; first += 32) {
      bits |= words.GetValue(first / 32) & (~0u >> greater(first + 32 - systems_, 0));
    }
    synchronize<HardEvent::S_V>();
    return bits != 0;
  }

 private:
  AscendC::TBuf<TPosition::VECCALC> buffer_;
  Value zeros_, ones_, product_;
  int32_t pitch_, count_, systems_, used_ = 0;
};

// Walks a core's share of the batch in nearly equal tiles of whole vectors.
class BatchTiles {
 public:
  TSA_KERNEL_FN BatchTiles(int64_t batch, int64_t max_lanes) : batch_(batch) {
    const int64_t vectors = divide_up<int64_t>(batch, kVectorFloats);
    const int64_t core = AscendC::GetBlockIdx(), cores = AscendC::GetBlockNum();
    begin_ = end_ = vectors * core / cores;
    last_ = vectors * (core + 1) / cores;
    tiles_left_ = divide_up(last_ - begin_, max_lanes / kVectorFloats);
  }

  TSA_KERNEL_FN bool next() {
    if (tiles_left_ == 0) return false;
    begin_ = end_;
    end_ += (last_ - begin_) / tiles_left_--;
    return true;
  }

  TSA_KERNEL_FN int64_t first() const { return begin_ * kVectorFloats; }
  TSA_KERNEL_FN int32_t systems() const { return lesser(end_ * kVectorFloats, batch_) - first(); }

 private:
  int64_t batch_, begin_, end_, last_, tiles_left_;
};

}  // namespace tsa::ascend
