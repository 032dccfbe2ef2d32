// Vectors of any power-of-two length. at::vec has only the full width, and sparse rows, narrow
// matrices and small triangles need the shorter ones too.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>

#include <cstring>
#include <numeric>

#include "csrc/portable/portable.h"

// Forces a lambda inline, so that the vectors that it takes and returns stay in registers.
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

template <class T>
constexpr int kFullWidth = kVectorBytes / sizeof(T);

// The real numbers that make up a T.
template <class T>
using RealOf = typename c10::scalar_value_type<T>::type;
template <class T>
constexpr int kRealsIn = sizeof(T) / sizeof(RealOf<T>);

// The type as which a T is shuffled between lanes. A complex64 moves as one double.
template <class T>
using MovedAs = std::conditional_t<sizeof(T) == 8, double, T>;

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

// Picks the listed lanes from a and b, where the lanes of b are numbered after those of a.
template <int... Lane, class Vector>
TSA_KERNEL_FN Vector pick_lanes(Vector a, Vector b) {
  // A comparison has the type that the indices need: integers as wide as the lanes.
  return __builtin_shuffle(a, b, decltype(a == b){Lane...});
}

// Lane i of the result is lane `Source(i)` of a and b, numbered as in pick_lanes.
template <auto Source, class Vector>
TSA_KERNEL_FN Vector shuffle(Vector a, Vector b) {
  return [=]<int... I>(std::integer_sequence<int, I...>) TSA_INLINE {
    return pick_lanes<Source(I)...>(a, b);
  }(std::make_integer_sequence<int, sizeof(a) / sizeof(a[0])>());
}

// Complex numbers stay interleaved: a x = re(a) x + im(a) (i x).
template <class Real, int Width>
struct ComplexPack {
  using Parts = Pack<Real, 2 * Width>;
  using Number = c10::complex<Real>;
  Parts parts;

  TSA_KERNEL_FN Parts times_i() const {
    return shuffle<[](int i) { return i % 2 ? i - 1 : i + 1 + 2 * Width; }>(parts, -parts);
  }
  TSA_KERNEL_FN ComplexPack operator*(ComplexPack x) const {
    return {shuffle<[](int i) { return i & ~1; }>(parts, parts) * x.parts +
            shuffle<[](int i) { return i | 1; }>(parts, parts) * x.times_i()};
  }
  friend TSA_KERNEL_FN ComplexPack operator*(Number a, ComplexPack x) {
    return {a.real() * x.parts + a.imag() * x.times_i()};
  }
  TSA_KERNEL_FN ComplexPack operator/(Number a) const {
    // Scaled, so that the square cannot overflow.
    const Real size = std::max(std::abs(a.real()), std::abs(a.imag()));
    if (size == std::numeric_limits<Real>::infinity()) return {parts / size};
    const Real re = a.real() / size, im = a.imag() / size, inverse = 1 / (re * re + im * im);
    return {(Number(re * inverse, -im * inverse) * *this).parts / size};
  }
  TSA_KERNEL_FN ComplexPack operator+(ComplexPack x) const { return {parts + x.parts}; }
  TSA_KERNEL_FN void operator+=(ComplexPack x) { parts += x.parts; }
  TSA_KERNEL_FN void operator-=(ComplexPack x) { parts -= x.parts; }
};

template <class Real, int Width>
  requires(Width > 1)
struct PackOf<c10::complex<Real>, Width> {
  using type = ComplexPack<Real, Width>;
};

template <int Width, class T>
TSA_KERNEL_FN Pack<T, Width> load(const T* data) {
  Pack<T, Width> pack;
  std::memcpy(static_cast<void*>(&pack), data, sizeof(pack));
  return pack;
}

template <class T, class Vector>
TSA_KERNEL_FN void store(T* data, const Vector& pack) {
  std::memcpy(static_cast<void*>(data), &pack, sizeof(pack));
}

template <class T, class Vector>
TSA_KERNEL_FN auto add_halves(const Vector& pack) {
  constexpr int kHalf = sizeof(Vector) / sizeof(T) / 2;
  const T* lanes = reinterpret_cast<const T*>(&pack);
  return load<kHalf>(lanes) + load<kHalf>(lanes + kHalf);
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

// Uses vectors of `Width` while they fit, and leaves the remainder to half that width.
template <int Width, class T>
TSA_KERNEL_FN T dot(const T* a, const T* b, int64_t count, Pack<T, Width> sum) {
  for (; count >= Width; count -= Width, a += Width, b += Width)
    sum += load<Width>(a) * load<Width>(b);
  if constexpr (Width == 1) {
    return sum;
  } else {
    return dot<Width / 2>(a, b, count, add_halves<T>(sum));
  }
}

template <class T>
TSA_KERNEL_FN T dot(const T* a, const T* b, int64_t count) {
  return dot<kFullWidth<T>>(a, b, count, Pack<T, kFullWidth<T>>{});
}

// out += factor x, with the remainder handled as in `dot`.
template <int Width, class T>
TSA_KERNEL_FN void add_scaled(T* out, T factor, const T* x, int64_t count) {
  for (; count >= Width; count -= Width, out += Width, x += Width)
    store(out, load<Width>(out) + factor * load<Width>(x));
  if constexpr (Width > 1) add_scaled<Width / 2>(out, factor, x, count);
}

// Calls `kernel.operator()<Scalar>()` with the type that `dtype` is computed in.
template <class Kernel>
void with_compute_type(at::ScalarType dtype, const Kernel& kernel) {
  AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(at::toOpMathType(dtype), "with_compute_type",
                                         [&] { kernel.template operator()<scalar_t>(); });
}

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
