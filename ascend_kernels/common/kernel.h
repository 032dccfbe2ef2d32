// The first include of every kernel, and the place for the terms that they all use:
//
//   GM          global memory: the device's main memory, where tensors lie
//   UB          the unified buffer: a vector core's on-chip memory, where vector operands must lie
//   block       32 bytes of UB, the unit in which operands are aligned
//   L1, L0A-C   a cube (matrix) core's on-chip buffers: for staging, two operands and the result
//   S, V        the scalar unit and the vector unit
//   MTE2, MTE3  the units that copy from GM and to GM
//   A2, 950     the chips: dav-2201, which is also the A3, and dav-3510
//   bisheng     their compiler
//
// The units, also called pipes, run at the same time, and wait for one another only where told to.
#pragma once

#include <type_traits>

#include "ascend_kernels/common/device.h"
#include "kernel_operator.h"

// Every function is inlined, because the AI core limits the depth of calls.
#define TSA_KERNEL_FN __aicore__ inline __attribute__((always_inline))
#define TSA_UNROLL

namespace tsa::ascend {

using AscendC::GlobalTensor;
using AscendC::HardEvent;
using AscendC::LocalTensor;
using AscendC::TPosition;

template <class T>
TSA_KERNEL_FN T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TSA_KERNEL_FN T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TSA_KERNEL_FN T divide_up(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
TSA_KERNEL_FN T round_up(T a, T unit) {
  return divide_up(a, unit) * unit;
}

template <class T>
TSA_KERNEL_FN LocalTensor<T> reserve(int32_t count) {
  AscendC::TBuf<TPosition::VECCALC> buffer;
  GetTPipePtr()->InitBuffer(buffer, count * sizeof(T));
  return buffer.template Get<T>();
}

// Stops the core, and the stream's next synchronisation fails. Unlike ascendc_assert, no build
// option turns this off.
TSA_KERNEL_FN void trap_unless(bool condition) {
  if (!condition) AscendC::Trap();
}

// Orders the vector instructions before it and after it.
TSA_KERNEL_FN void vector_barrier() { AscendC::PipeBarrier<PIPE_V>(); }

// For an event A_B, stalls pipe B until pipe A has finished all that it was given so far.
template <HardEvent Event>
TSA_KERNEL_FN void synchronize() {
  const int32_t id = GetTPipePtr()->FetchEventID(Event);
  AscendC::SetFlag<Event>(id);
  AscendC::WaitFlag<Event>(id);
}

// Host code, launches included, names this in place of bfloat16_t, which bisheng may refuse in a
// host function on Arm. A kernel gets the real type back from DeviceType.
struct BFloat16 {};

template <class T>
using DeviceType = std::conditional_t<std::is_same<T, BFloat16>::value, bfloat16_t, T>;

// On the host: calls `launch` with a null pointer to the element type.
template <class Launch>
void with_dtype(Dtype dtype, const Launch& launch) {
  if (dtype == Dtype::kFloat) launch(static_cast<float*>(nullptr));
  if (dtype == Dtype::kHalf) launch(static_cast<half*>(nullptr));
  if (dtype == Dtype::kBFloat16) launch(static_cast<BFloat16*>(nullptr));
}

inline uint8_t* bytes(void* data) { return static_cast<uint8_t*>(data); }

}  // namespace tsa::ascend
