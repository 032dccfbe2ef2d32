// Kernels of one SIMT function, with the arguments and launchers of ../kernels/cases.h.
#pragma once

#include "kernel_operator.h"
#include "simt_api/asc_bf16.h"
#include "simt_api/asc_fp16.h"
#include "simt_api/asc_simt.h"

constexpr int kThreads = 64;
constexpr int kFloats = 4096;  // in x and in y

// The body that follows is the kernel's.
#define KERNEL(name, option)                                                      \
  __global__ __vector__ void name(__gm__ float* x, __gm__ float* y, int option);  \
  extern "C" void launch_##name(uint32_t blocks, float* x, float* y, int value) { \
    name<<<blocks, 256, nullptr>>>(x, y, value);                                  \
  }                                                                               \
  __global__ __vector__ void name(__gm__ float* x, __gm__ float* y, int option)

// The body that follows is that of thread `t`, of kThreads.
#define THREADS(name, option)                                                                      \
  __simt_callee__ inline void name##_body(__gm__ float* x, __gm__ float* y, int, int t);           \
  __simt_vf__ __launch_bounds__(kThreads) inline void name##_threads(__gm__ float* x,              \
                                                                     __gm__ float* y, int value) { \
    name##_body(x, y, value, threadIdx.x);                                                         \
  }                                                                                                \
  KERNEL(name, value) { asc_vf_call<name##_threads>(dim3(kThreads), x, y, value); }                \
  __simt_callee__ inline void name##_body(__gm__ float* x, __gm__ float* y, int option, int t)
