// Vectors of any power-of-two length. at::vec has only the full width, and sparse rows, narrow
// matrices and small triangles need the shorter ones too.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>

#include <cstring>
#include <numeric>

#include "csrc/portable/portable.h"

// For lambdas that pass vectors in registers.
#define TSA_INLINE __attribute__((always_inline))

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

#if defined(CPU_CAPABILITY_AVX512)
constexpr int kVectorBytes = 64;
#elif defined(CPU_CAPABILITY_AVX2)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// Complex numbers go one at a time.
template <class T>
constexpr int kFullWidth = c10::is_complex<T>::value ? 1 : kVectorBytes / sizeof(T);

template <class T, int Width>
struct PackOf {
  typedef T type __attribute__((vector_size(Width * sizeof(T))));
};

template <class T>
struct PackOf<T, 1> {
  using type = T;
};

template <class T, int Width>
using Pack = typename PackOf<T, Width>::type;

template <int Width, class T>
TSA_KERNEL_FN Pack<T, Width> load(const T* data) {
  Pack<T, Width> pack;
  std::memcpy(&pack, data, sizeof(pack));
  return pack;
}

template <class T, class Vector>
TSA_KERNEL_FN void store(T* data, const Vector& pack) {
  std::memcpy(static_cast<void*>(data), &pack, sizeof(pack));
}

template <class T, class Vector, class Combine = std::plus<>>
TSA_KERNEL_FN T reduce_lanes(const Vector& pack, Combine combine = {}) {
  constexpr int kHalf = sizeof(Vector) / sizeof(T) / 2;
  if constexpr (kHalf == 0) {
    return pack;
  } else {
    const T* lanes = reinterpret_cast<const T*>(&pack);
    return reduce_lanes<T>(combine(load<kHalf>(lanes), load<kHalf>(lanes + kHalf)), combine);
  }
}

// Each width takes what it can, and leaves the rest to half that width.
template <int Width, class T>
TSA_KERNEL_FN T dot(const T* a, const T* b, int64_t count, Pack<T, Width> sum) {
  for (; count >= Width; count -= Width, a += Width, b += Width)
    sum += load<Width>(a) * load<Width>(b);
  if constexpr (Width == 1) {
    return sum;
  } else {
    const T* halves = reinterpret_cast<const T*>(&sum);
    return dot<Width / 2>(a, b, count,
                          load<Width / 2>(halves) + load<Width / 2>(halves + Width / 2));
  }
}

template <class T>
TSA_KERNEL_FN T dot(const T* a, const T* b, int64_t count) {
  return dot<kFullWidth<T>>(a, b, count, Pack<T, kFullWidth<T>>{});
}

// Calls `kernel.operator()<Scalar>()` with the type that `dtype` is computed in.
template <class Kernel>
void with_compute_type(at::ScalarType dtype, const Kernel& kernel) {
  AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(at::toOpMathType(dtype), "with_compute_type",
                                         [&] { kernel.template operator()<scalar_t>(); });
}

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
