// The small steps that the sparse kernels are written in: buffers, copies and index arithmetic.
#pragma once

#include "ascend_kernels/common/kernel.h"
#include "ascend_kernels/sparse/tiling.h"

namespace tsa::ascend {

using Words = LocalTensor<int32_t>;
using InQueue = AscendC::TQue<TPosition::VECIN, 1>;
using OutQueue = AscendC::TQue<TPosition::VECOUT, 1>;

// The type of x and of the sums, for values of type Value.
template <class Value>
using NumberFor = std::conditional_t<std::is_same<Value, int32_t>::value, int32_t, float>;

// On the host: with_dtype, and int32 too.
template <class Launch>
void with_value_type(Dtype dtype, const Launch& launch) {
  if (dtype == Dtype::kInt) launch(static_cast<int32_t*>(nullptr));
  with_dtype(dtype, launch);
}

template <class T>
TSA_KERNEL_FN GlobalTensor<T> array_at(__gm__ uint8_t* data, int64_t count) {
  GlobalTensor<T> array;
  array.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(data), count);
  return array;
}

// These copy `rows` rows of `count` elements, which are `pitch` apart in GM and padded to whole
// blocks in UB.
template <class T>
TSA_KERNEL_FN void load(const LocalTensor<T>& to, const GlobalTensor<T>& from, int32_t count,
                        int32_t rows = 1, int64_t pitch = 0) {
  if (count == 0 || rows == 0) return;
  const uint32_t gap = rows > 1 ? (pitch - count) * sizeof(T) : 0;
  AscendC::DataCopyPad(to, from, AscendC::DataCopyExtParams(rows, count * sizeof(T), gap, 0, 0),
                       AscendC::DataCopyPadExtParams<T>());
}

template <class T>
TSA_KERNEL_FN void store(const GlobalTensor<T>& to, const LocalTensor<T>& from, int32_t count,
                         int32_t rows = 1, int64_t pitch = 0) {
  if (count == 0 || rows == 0) return;
  const uint32_t gap = rows > 1 ? (pitch - count) * sizeof(T) : 0;
  AscendC::DataCopyPad(to, from, AscendC::DataCopyExtParams(rows, count * sizeof(T), 0, gap, 0));
}

// Passes a computed buffer on to the pipe that stores it.
template <class T>
TSA_KERNEL_FN void hand_over(OutQueue& queue, LocalTensor<T>& buffer) {
  queue.EnQue(buffer);
  buffer = queue.DeQue<T>();
}

// Vector instructions on `count` elements, which must be above 0. Each ends with a barrier, so that
// the next may use its result.
struct Lanes {
  int32_t count;

#define TSA_STEP(name, Call, Operand)                                                          \
  template <class T>                                                                           \
  TSA_KERNEL_FN void name(const LocalTensor<T>& d, const LocalTensor<T>& x, Operand y) const { \
    AscendC::Call(d, x, y, count);                                                             \
    vector_barrier();                                                                          \
  }
  TSA_STEP(add, Add, const LocalTensor<T>&)
  TSA_STEP(sub, Sub, const LocalTensor<T>&)
  TSA_STEP(mul, Mul, const LocalTensor<T>&)
  TSA_STEP(div, Div, const LocalTensor<T>&)
  TSA_STEP(min, Min, const LocalTensor<T>&)
  TSA_STEP(max, Max, const LocalTensor<T>&)
  TSA_STEP(add_product, MulAddDst, const LocalTensor<T>&)
  TSA_STEP(add, Adds, int32_t)
  TSA_STEP(mul, Muls, int32_t)
  TSA_STEP(min, Mins, int32_t)
  TSA_STEP(max, Maxs, int32_t)
  TSA_STEP(shift_right, ShiftRight, int32_t)
#undef TSA_STEP

  template <class T>
  TSA_KERNEL_FN void clear(const LocalTensor<T>& d) const {
    AscendC::Duplicate(d.template ReinterpretCast<int32_t>(), 0, count);
    vector_barrier();
  }
  TSA_KERNEL_FN void copy(const Words& d, const Words& x) const { add(d, x, 0); }
  TSA_KERNEL_FN void clamp(const Words& d, const Words& x, int32_t low, int32_t high) const {
    max(d, x, low);
    min(d, d, high);
  }
  // -1 where x is negative, and otherwise 0. The A2 has no ordered comparison of integers.
  TSA_KERNEL_FN void sign_mask(const Words& d, const Words& x) const { shift_right(d, x, 31); }

  // `offsets` count bytes from from[base].
  template <class T>
  TSA_KERNEL_FN void gather(const LocalTensor<T>& d, const LocalTensor<T>& from,
                            const Words& offsets, int32_t base = 0) const {
    AscendC::Gather(d, from, offsets.ReinterpretCast<uint32_t>(), base * kWordBytes, count);
    vector_barrier();
  }

  // Returns the least element of x. The A2 has no reduction of integers, so this folds x in halves,
  // overwriting it, and the scalar unit waits for the vector unit and finishes the job.
  TSA_KERNEL_FN int32_t take_least(const Words& x) const {
    int32_t left = count;
    while (left > kBlockWords) {
      const int32_t half = round_up(divide_up(left, 2), kBlockWords);
      Lanes{left - half}.min(x, x, x[half]);
      left = half;
    }
    synchronize<HardEvent::V_S>();
    int32_t least = x.GetValue(0);
    for (int32_t i = 1; i < left; ++i) least = lesser(least, x.GetValue(i));
    synchronize<HardEvent::S_V>();
    return least;
  }
};

struct IndexBounds {
  int32_t least, largest;
};

// Stops the kernel unless every index is in [0, size).
TSA_KERNEL_FN IndexBounds checked_range(const Words& indices, int32_t count, int32_t size,
                                        const Words& scratch) {
  const Lanes lanes{count};
  lanes.copy(scratch, indices);
  const int32_t least = lanes.take_least(scratch);
  trap_unless(least >= 0);
  lanes.mul(scratch, indices, -1);
  const int32_t largest = -lanes.take_least(scratch);
  trap_unless(largest < size);
  return {least, largest};
}

}  // namespace tsa::ascend
