// What the test kernels share. Each has the same arguments and a C launcher of its own name.
#pragma once

#include "kernel_operator.h"

using namespace AscendC;

constexpr uint32_t kCount = 64;
constexpr uint32_t kBytes = kCount * sizeof(float);

// Two tensors in GM and two in UB, whose contents are undefined.
struct Bench {
  __aicore__ inline Bench(__gm__ float* input, __gm__ float* output) : input(input) {
    x.SetGlobalBuffer(input);
    y.SetGlobalBuffer(output);
    a = Buffer(kBytes);
    b = Buffer(kBytes);
  }

  __aicore__ inline LocalTensor<float> Buffer(uint32_t bytes) {
    TBuf<TPosition::VECCALC> buffer;
    pipe.InitBuffer(buffer, bytes);
    return buffer.Get<float>();
  }

  __gm__ float* input;
  TPipe pipe;
  GlobalTensor<float> x, y;
  LocalTensor<float> a, b;
};

// Two tensors in GM, and one of kCubeBytes in each of the cube's memories.
struct CubeBench {
  static constexpr uint32_t kCubeBytes = 32 << 10;

  __aicore__ inline CubeBench(__gm__ float* input, __gm__ float* output) {
    x.SetGlobalBuffer(input);
    y.SetGlobalBuffer(output);
  }

  template <TPosition position>
  __aicore__ inline LocalTensor<float> Buffer(uint32_t bytes = kCubeBytes) {
    TBuf<position> buffer;
    pipe.InitBuffer(buffer, bytes);
    return buffer.template Get<float>();
  }

  TPipe pipe;
  GlobalTensor<float> x, y;
  LocalTensor<float> l1 = Buffer<TPosition::A1>(), a = Buffer<TPosition::A2>(),
                     b = Buffer<TPosition::B2>(), c = Buffer<TPosition::CO1>();
};

template <typename T>
__aicore__ inline void Load(LocalTensor<T> dst, GlobalTensor<T> src, uint32_t count = kCount) {
  DataCopyPad(dst, src, {1, count * uint32_t{sizeof(T)}, 0, 0, 0}, DataCopyPadExtParams<T>{});
}

template <typename T>
__aicore__ inline void Store(GlobalTensor<T> dst, LocalTensor<T> src, uint32_t count = kCount) {
  DataCopyPad(dst, src, {1, count * uint32_t{sizeof(T)}, 0, 0, 0});
}

template <HardEvent event>
__aicore__ inline void Sync() {
  const TEventID id = GetTPipePtr()->FetchEventID(event);
  SetFlag<event>(id);
  WaitFlag<event>(id);
}

// The body that follows is a member of the bench, and `option` is the launcher's last argument.
#define KERNEL(name, option) KERNEL_ON(__vector__, Bench, name, option)
#define CUBE_KERNEL(name, option) KERNEL_ON(__cube__, CubeBench, name, option)
#define KERNEL_ON(kind, Bench, name, option)                                      \
  struct name##_body : Bench {                                                    \
    using Bench::Bench;                                                           \
    __aicore__ inline void Run(int option);                                       \
  };                                                                              \
  __global__ kind void name(__gm__ float* x, __gm__ float* y, int value) {        \
    name##_body(x, y).Run(value);                                                 \
  }                                                                               \
  extern "C" void launch_##name(uint32_t blocks, float* x, float* y, int value) { \
    name<<<blocks, nullptr, nullptr>>>(x, y, value);                              \
  }                                                                               \
  __aicore__ inline void name##_body::Run([[maybe_unused]] int option)
