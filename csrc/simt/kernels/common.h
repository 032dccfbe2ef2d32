// What the SIMT kernels share, on top of thread.h.
#pragma once

#include "csrc/simt/kernels/thread.h"

namespace tsa::simt {

// The base of every kernel. Each block gets `SharedCount` elements of shared memory.
template <class KernelArgs, class SharedElement = uint32_t, int SharedCount = 1>
struct Kernel {
  using Args = KernelArgs;
  using Shared = SharedElement;
  static constexpr int kSharedCount = SharedCount;
};

TSA_KERNEL_FN int64_t thread_in_grid() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}
TSA_KERNEL_FN int64_t threads_in_grid() { return static_cast<int64_t>(gridDim.x) * blockDim.x; }

template <class T>
TSA_KERNEL_FN TSA_GLOBAL T* array_at(uint64_t address) {
  return reinterpret_cast<TSA_GLOBAL T*>(address);
}

// Whether 0 <= index < size, for a size that is not negative.
TSA_KERNEL_FN bool is_within(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

template <class T>
TSA_KERNEL_FN T lesser(T a, T b) {
  return a < b ? a : b;
}

template <class T>
TSA_KERNEL_FN T greater(T a, T b) {
  return a < b ? b : a;
}

TSA_KERNEL_FN float absolute(float x) { return fabsf(x); }
TSA_KERNEL_FN float larger(float x, float y) { return fmaxf(x, y); }
TSA_KERNEL_FN float complement_exponent(float x) {
  return __uint_as_float(~__float_as_uint(x) & 0x7f800000u);
}

template <class Number>
struct alignas(2 * sizeof(Number)) Complex {
  Number re, im;

  friend TSA_KERNEL_FN Complex operator+(Complex x, Complex y) {
    return {x.re + y.re, x.im + y.im};
  }
  friend TSA_KERNEL_FN Complex operator-(Complex x, Complex y) {
    return {x.re - y.re, x.im - y.im};
  }
  friend TSA_KERNEL_FN Complex operator*(Complex x, Number y) { return {x.re * y, x.im * y}; }
  friend TSA_KERNEL_FN Complex operator*(Complex x, Complex y) {
    return {x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
  }
};

template <class Number>
TSA_KERNEL_FN Complex<Number> exchange(Complex<Number> value, int lane_mask) {
  return {exchange(value.re, lane_mask), exchange(value.im, lane_mask)};
}

// Sums `value` over each `team` adjacent threads, and gives the sum to all of them. The whole warp
// must call it with the same `team`, a power of two.
template <class T>
TSA_KERNEL_FN T team_sum(T value, int team) {
  for (int distance = 1; distance < team; distance *= 2) value = value + exchange(value, distance);
  return value;
}

// The upper half of a float's bits. bisheng's own bfloat16_t is not used, because on Arm that
// compiler may refuse it in a host function.
enum class BFloat16 : uint16_t {};

// A stored number in the type that it computes in.
template <class T>
TSA_KERNEL_FN T widen(T x) {
  return x;
}
TSA_KERNEL_FN float widen(Half x) { return __half2float(x); }
TSA_KERNEL_FN float widen(BFloat16 x) { return __uint_as_float(static_cast<uint32_t>(x) << 16); }

template <class T>
using Widened =
    std::conditional_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, float, T>;

// On the host, these call `use` with a null pointer to the type.
template <class Use>
void with_compute_type(Dtype dtype, const Use& use) {
  if (dtype == Dtype::kFloat) use(static_cast<float*>(nullptr));
  if constexpr (kHasWideTypes) {
    if (dtype == Dtype::kDouble) use(static_cast<double*>(nullptr));
    if (dtype == Dtype::kComplex64) use(static_cast<Complex<float>*>(nullptr));
    if (dtype == Dtype::kComplex128) use(static_cast<Complex<double>*>(nullptr));
  }
}

// int32 is computed without a sign, so that it wraps.
template <class Use>
void with_stored_type(Dtype dtype, const Use& use) {
  with_compute_type(dtype, use);
  if (dtype == Dtype::kHalf) use(static_cast<Half*>(nullptr));
  if (dtype == Dtype::kBFloat16) use(static_cast<BFloat16*>(nullptr));
  if (dtype == Dtype::kInt) use(static_cast<uint32_t*>(nullptr));
}

template <class Use>
void with_index_type(bool is_long, const Use& use) {
  is_long ? use(static_cast<int64_t*>(nullptr)) : use(static_cast<int32_t*>(nullptr));
}

template <class Pointer>
using Pointee = std::remove_pointer_t<Pointer>;

}  // namespace tsa::simt
