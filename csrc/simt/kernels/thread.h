// All that differs between nvcc and bisheng, the compiler for the Ascend 950. It is the first
// include of every SIMT kernel.
//
// A kernel is a struct derived from `Kernel`, with `static void run(args, shared)`, and is started
// by `launch`. The 950 sets the rules: no lambdas, STL or recursion; each pointer and each
// reference into the arguments names its memory; and a struct is read from there member by member.
#pragma once

#include <type_traits>

#include "csrc/simt/kernels/arguments.h"

#define TSA_UNROLL _Pragma("unroll")

#ifdef __CUDACC__

#include <cuda_fp16.h>

#include <cassert>

#define TSA_KERNEL_FN __device__ __forceinline__
#define TSA_GLOBAL
#define TSA_SHARED
#define TSA_ARGUMENT const

namespace tsa::simt {

using Half = __half;

// Double precision, complex numbers, and a stack with room for the window of any bandwidth.
constexpr bool kHasWideTypes = true, kHasDeepStack = true;
// How many registers a sweep may spend on loading rows ahead of their use.
constexpr int kLookaheadRegisters = 28;

TSA_KERNEL_FN void sync_block() { __syncthreads(); }

// The whole warp must call these two.
TSA_KERNEL_FN uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
template <class T>
TSA_KERNEL_FN T exchange(T value, int lane_mask) {
  return __shfl_xor_sync(~0u, value, lane_mask);
}

// Stops the kernel on a false condition, so that the stream's next synchronisation fails. Unlike
// assert, no build option turns this off.
TSA_KERNEL_FN void stop_unless(bool condition) {
  if (!condition) __assert_fail("the sparse pattern is well formed", __FILE__, __LINE__, "");
}

TSA_KERNEL_FN float inverse_root(float x) { return __frsqrt_rn(x); }
TSA_KERNEL_FN double inverse_root(double x) { return 1 / sqrt(x); }
TSA_KERNEL_FN double absolute(double x) { return fabs(x); }
TSA_KERNEL_FN double larger(double x, double y) { return fmax(x, y); }
TSA_KERNEL_FN double complement_exponent(double x) {
  return __longlong_as_double(~__double_as_longlong(x) & 0x7ff0000000000000);
}

template <class Body>
__global__ __launch_bounds__(Body::Args::kThreads) void simt_kernel(const __grid_constant__
                                                                    typename Body::Args args) {
  __shared__ typename Body::Shared shared[Body::kSharedCount];
  Body::run(args, shared);
}

template <class Body>
void launch(const typename Body::Args& args, Grid grid) {
  simt_kernel<Body><<<grid.blocks, grid.threads, 0, static_cast<cudaStream_t>(grid.stream)>>>(args);
}

}  // namespace tsa::simt

#else

#include "kernel_operator.h"
#include "simt_api/asc_fp16.h"
#include "simt_api/asc_simt.h"

#define TSA_KERNEL_FN __simt_callee__ inline __attribute__((always_inline))
#define TSA_GLOBAL __gm__
#define TSA_SHARED __ubuf__
#define TSA_ARGUMENT const __ubuf__

namespace tsa::simt {

using Half = half;

constexpr bool kHasWideTypes = false, kHasDeepStack = false;
constexpr int kLookaheadRegisters = 14;

TSA_KERNEL_FN void sync_block() { asc_syncthreads(); }

TSA_KERNEL_FN uint32_t ballot(bool vote) { return asc_ballot(vote); }
template <class T>
TSA_KERNEL_FN T exchange(T value, int lane_mask) {
  return asc_shfl_xor(value, lane_mask);
}

TSA_KERNEL_FN void stop_unless(bool condition) {
  if (!condition) __trap();
}

TSA_KERNEL_FN float inverse_root(float x) { return rsqrtf(x); }

template <class Body>
__simt_vf__ __launch_bounds__(Body::Args::kThreads) inline void run_threads(
    __ubuf__ uint64_t* args, __ubuf__ typename Body::Shared* shared) {
  Body::run(*reinterpret_cast<TSA_ARGUMENT typename Body::Args*>(args), shared);
}

// SIMT threads can be passed neither a struct nor the address of a local, so the arguments are
// copied to on-chip memory (UB), and the threads get that address.
template <class Body>
__global__ __vector__ void simt_kernel(typename Body::Args args, uint32_t threads) {
  // The copy goes word by word, because bisheng documents no memcpy for kernels.
  typedef uint64_t __attribute__((may_alias)) Word;
  static_assert(alignof(typename Body::Args) % sizeof(Word) == 0);
  constexpr int kWords = sizeof(args) / sizeof(Word);
  __ubuf__ uint64_t words[kWords];
  __ubuf__ typename Body::Shared shared[Body::kSharedCount];
  for (int i = 0; i < kWords; ++i) words[i] = reinterpret_cast<const Word*>(&args)[i];
  AscendC::SetFlag<AscendC::HardEvent::S_V>(0);
  AscendC::WaitFlag<AscendC::HardEvent::S_V>(0);
  asc_vf_call<run_threads<Body>>(dim3(threads), &words[0], &shared[0]);
}

template <class Body>
void launch(const typename Body::Args& args, Grid grid) {
  simt_kernel<Body><<<grid.blocks, 0, grid.stream>>>(args, grid.threads);
}

}  // namespace tsa::simt

#endif
