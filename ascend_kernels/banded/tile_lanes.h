// The arithmetic that the recurrences of csrc/portable/ ask for, with one system per element of a
// UB tile. Every operation ends with a barrier, so the next may use its result.
#pragma once

#include "ascend_kernels/banded/tiling.h"
#include "ascend_kernels/common/kernel.h"

namespace tsa::ascend {

class TileLanes {
 public:
  using Number = float;
  // A tile's offset in UB, in floats. If it were a LocalTensor, the widest windows would not fit
  // the stack.
  using Value = int32_t;
  using Real = Value;
  using Mask = Value;

  // Takes all of UB.
  TSA_KERNEL_FN TileLanes(AscendC::TPipe& pipe, const SweepTiling& tiling)
      : capacity_(tiling.ub_floats), pitch_(tiling.lanes), count_(tiling.lanes) {
    pipe.InitBuffer(buffer_, capacity_ * sizeof(float));
    ub_ = buffer_.Get<float>();
    zeros_ = allocate();
    ones_ = allocate();
    product_ = allocate_vectors();
    fill(zeros_, 0);
    fill(ones_, 1);
  }

  TSA_KERNEL_FN Value allocate(int tiles = 1) { return take(tiles * pitch_); }
  TSA_KERNEL_FN void allocate(Value* tiles, int count) {
    for (int i = 0; i < count; ++i) tiles[i] = allocate();
  }
  // Allocates a tile that at_least() will compare. A comparison reads whole vectors, so this is
  // padded to one even if a tile is only half a vector.
  TSA_KERNEL_FN Value allocate_vectors() { return take(round_up(pitch_, kVectorFloats)); }

  TSA_KERNEL_FN Value first_free() const { return used_; }
  TSA_KERNEL_FN int32_t free_tiles() const { return (capacity_ - used_) / count_; }
  TSA_KERNEL_FN LocalTensor<float> at(Value tile) const { return ub_[tile]; }

  // Operations cover whole vectors. The lanes past `systems` compute on junk that goes nowhere.
  TSA_KERNEL_FN void resize(int32_t systems) {
    systems_ = systems;
    count_ = lesser(round_up(systems, kVectorFloats), pitch_);
  }

  TSA_KERNEL_FN int32_t systems() const { return systems_; }
  TSA_KERNEL_FN int32_t count() const { return count_; }
  TSA_KERNEL_FN Value zeros() const { return zeros_; }
  TSA_KERNEL_FN Value ones() const { return ones_; }

  TSA_KERNEL_FN Value conj(Value x) const { return x; }
  TSA_KERNEL_FN Value as_value(Value x) const { return x; }

  TSA_KERNEL_FN void fill(Value d, float number) {
    AscendC::Duplicate(at(d), number, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void add(Value d, Value x, Value y) {
    AscendC::Add(at(d), at(x), at(y), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void sub(Value d, Value x, Value y) {
    AscendC::Sub(at(d), at(x), at(y), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void mul(Value d, Value x, Value y) {
    AscendC::Mul(at(d), at(x), at(y), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void mul_number(Value d, Value x, float number) {
    AscendC::Muls(at(d), at(x), number, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void add_product(Value d, Value x, Value y) {
    AscendC::MulAddDst(at(d), at(x), at(y), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void magnitude(Value d, Value x) {
    AscendC::Abs(at(d), at(x), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void max(Value d, Value x, Value y) {
    AscendC::Max(at(d), at(x), at(y), count_);
    vector_barrier();
  }

  TSA_KERNEL_FN void min(Value d, Value x, Value y) {
    AscendC::Min(at(d), at(x), at(y), count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void add_number(Value d, Value x, float number) {
    AscendC::Adds(at(d), at(x), number, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void reciprocal(Value d, Value x) {
    AscendC::Div(at(d), at(ones_), at(x), count_);
    vector_barrier();
  }

  TSA_KERNEL_FN void copy(Value d, Value x) { mul_number(d, x, 1); }
  TSA_KERNEL_FN void square(Value d, Value x) { mul(d, x, x); }
  TSA_KERNEL_FN void add_square(Value d, Value x) { add_product(d, x, x); }
  TSA_KERNEL_FN void minus_product(Value d, Value a, Value x, Value y) {
    mul(product_, x, y);
    sub(d, a, product_);
  }
  TSA_KERNEL_FN void sub_product(Value d, Value x, Value y) { minus_product(d, d, x, y); }
  TSA_KERNEL_FN void dot(Value d, Value a, Value x, Value b, Value y) {
    mul(d, a, x);
    add_product(d, b, y);
  }
  TSA_KERNEL_FN void cross(Value d, Value a, Value x, Value b, Value y) {
    mul(product_, b, y);
    mul(d, a, x);
    sub(d, d, product_);
  }

  // A root and a division, because the Rsqrt instruction is too inaccurate for a rotation.
  TSA_KERNEL_FN void rsqrt(Value d, Value x) {
    AscendC::Sqrt(at(d), at(x), count_);
    vector_barrier();
    reciprocal(d, d);
  }

  // Turns an exponent field E into 255 - E and clears the mantissa, so that 2^e gives 2^(1 - e).
  TSA_KERNEL_FN void inverse_scale(Value d, Value x) {
    constexpr int32_t kMantissaBits = 23, kExponentUnit = 1 << kMantissaBits;
    const LocalTensor<int32_t> bits = at(d).ReinterpretCast<int32_t>();
    AscendC::ShiftRight(bits, at(x).ReinterpretCast<int32_t>(), kMantissaBits, count_);
    vector_barrier();
    AscendC::Muls(bits, bits, -kExponentUnit, count_);
    vector_barrier();
    AscendC::Adds(bits, bits, 255 * kExponentUnit, count_);
    vector_barrier();
  }

  TSA_KERNEL_FN void at_least(Mask mask, Value x, float number) {
    compare(mask, x, AscendC::CMPMODE::GE, number);
  }
  TSA_KERNEL_FN void below(Mask mask, Value x, float number) {
    compare(mask, x, AscendC::CMPMODE::LT, number);
  }
  TSA_KERNEL_FN void is_number(Mask mask, Value x) { at_least(mask, x, -__builtin_inff()); }
  TSA_KERNEL_FN void keep(Value d, Mask mask, float number) {
    AscendC::Select(at(d), at(mask).ReinterpretCast<uint8_t>(), at(d), number,
                    AscendC::SELMODE::VSEL_TENSOR_SCALAR_MODE, count_);
    vector_barrier();
  }
  TSA_KERNEL_FN void select(Value d, Mask mask, Value x, Value y) {
    AscendC::Select(at(d), at(mask).ReinterpretCast<uint8_t>(), at(x), at(y),
                    AscendC::SELMODE::VSEL_TENSOR_TENSOR_MODE, count_);
    vector_barrier();
  }

  // Gives every system the first one's number.
  TSA_KERNEL_FN void spread(Value tile) {
    AscendC::Brcb(at(product_), at(tile), 1, AscendC::BrcbRepeatParams(1, 8));
    vector_barrier();
    AscendC::Mul(at(tile), at(ones_), at(product_), lesser(count_, kVectorFloats),
                 divide_up(count_, kVectorFloats), AscendC::BinaryRepeatParams(1, 1, 0, 8, 8, 0));
    vector_barrier();
  }

  // Whether the mask is set for any system. The scalar unit waits for the answer.
  TSA_KERNEL_FN bool any(Mask mask) {
    const LocalTensor<uint32_t> words = at(mask).ReinterpretCast<uint32_t>();
    uint32_t bits = 0;
    synchronize<HardEvent::V_S>();
    for (int32_t first = 0; first < systems_; first += 32) {
      bits |= words.GetValue(first / 32) & (~0u >> greater(first + 32 - systems_, 0));
    }
    synchronize<HardEvent::S_V>();
    return bits != 0;
  }

 private:
  TSA_KERNEL_FN void compare(Mask mask, Value x, AscendC::CMPMODE mode, float number) {
    AscendC::CompareScalar(at(mask).ReinterpretCast<uint8_t>(), at(x), number, mode,
                           round_up(count_, kVectorFloats));
    vector_barrier();
  }

  TSA_KERNEL_FN Value take(int32_t floats) {
    used_ += floats;
    return used_ - floats;
  }

  AscendC::TBuf<TPosition::VECCALC> buffer_;
  LocalTensor<float> ub_;
  Value zeros_, ones_, product_;
  int32_t capacity_, pitch_, count_, systems_, used_ = 0;
};

// Walks a core's share of the batches in nearly equal tiles, each within one group.
class BatchTiles {
 public:
  TSA_KERNEL_FN BatchTiles(const SweepTiling& tiling, TileLanes& lanes)
      : lanes_(lanes),
        batch_(tiling.batch),
        unit_(lesser(tiling.lanes, kVectorFloats)),
        tile_units_(tiling.lanes / unit_),
        group_units_(divide_up(batch_, unit_)) {
    const int64_t units = group_units_ * tiling.groups, core = AscendC::GetBlockIdx();
    begin_ = end_ = units * core / tiling.cores;
    last_ = units * (core + 1) / tiling.cores;
  }

  // Resizes the lanes to the next tile.
  TSA_KERNEL_FN bool next() {
    if (end_ == last_) return false;
    begin_ = end_;
    const int64_t left = lesser(last_, (group() + 1) * group_units_) - begin_;
    end_ += left / divide_up(left, tile_units_);
    lanes_.resize(lesser((end_ - begin_) * unit_, batch_ - first()));
    return true;
  }

  TSA_KERNEL_FN int64_t group() const { return begin_ / group_units_; }
  TSA_KERNEL_FN int64_t first() const { return begin_ % group_units_ * unit_; }
  TSA_KERNEL_FN int64_t batch() const { return batch_; }

 private:
  TileLanes& lanes_;
  int64_t batch_, unit_, tile_units_, group_units_, begin_, end_, last_;
};

}  // namespace tsa::ascend
