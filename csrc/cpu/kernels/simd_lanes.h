// The arithmetic that portable/banded_qr.h asks for, with one system per SIMD lane.
#pragma once

#include <ATen/cpu/vec/vec.h>

#include "csrc/core/versions.h"
#include "csrc/cpu/kernels/simd.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

using at::vec::Vectorized;

// Complex lanes keep their parts in separate registers, so arithmetic needs no shuffles.
template <class Number>
struct ComplexVector {
  Vectorized<Number> re, im;
};

template <class Scalar>
struct SimdLanes {
  static constexpr bool kIsComplex = c10::is_complex<Scalar>::value;
  using Number = typename c10::scalar_value_type<Scalar>::type;
  using Real = Vectorized<Number>;
  using Complex = ComplexVector<Number>;
  using Value = std::conditional_t<kIsComplex, Complex, Real>;
  using Mask = Real;
  static constexpr int64_t kWidth = Real::size();

  static TSA_KERNEL_FN Value load(const Scalar* data) {
    if constexpr (kIsComplex) {
      const auto* parts = reinterpret_cast<const Number*>(data);
      const auto [re, im] = at::vec::deinterleave2(Real::loadu(parts), Real::loadu(parts + kWidth));
      return {re, im};
    } else {
      return Real::loadu(data);
    }
  }

  static TSA_KERNEL_FN void store(Scalar* data, const Value& x) {
    if constexpr (kIsComplex) {
      const auto [low, high] = at::vec::interleave2(x.re, x.im);
      low.store(data);
      high.store(reinterpret_cast<Number*>(data) + kWidth);
    } else {
      x.store(data);
    }
  }

  template <class T>
  static TSA_KERNEL_FN void copy(T& d, const T& x) {
    d = x;
  }

  // Real numbers.
  static TSA_KERNEL_FN void fill(Real& d, Number number) { d = Real(number); }
  static TSA_KERNEL_FN void add(Real& d, Real x, Real y) { d = x + y; }
  static TSA_KERNEL_FN void sub(Real& d, Real x, Real y) { d = x - y; }
  static TSA_KERNEL_FN void mul(Real& d, Real x, Real y) { d = x * y; }
  static TSA_KERNEL_FN void add_product(Real& d, Real x, Real y) { d = at::vec::fmadd(x, y, d); }
  static TSA_KERNEL_FN void sub_product(Real& d, Real x, Real y) { d = fnmadd(x, y, d); }
  static TSA_KERNEL_FN Real conj(Real x) { return x; }
  static TSA_KERNEL_FN void square(Real& d, Real x) { d = x * x; }
  static TSA_KERNEL_FN void add_square(Real& d, Real x) { add_product(d, x, x); }
  static TSA_KERNEL_FN void magnitude(Real& d, Real x) { d = x.abs(); }
  // This is one instruction, unlike at::vec::maximum. It may drop a NaN, which is harmless: the NaN
  // still reaches the result through the other arithmetic.
  static TSA_KERNEL_FN void max(Real& d, Real x, Real y) { d = at::vec::clamp_min(x, y); }
  static TSA_KERNEL_FN void min(Real& d, Real x, Real y) { d = at::vec::clamp_max(x, y); }
  static TSA_KERNEL_FN void add_number(Real& d, Real x, Number number) { d = x + Real(number); }
  static TSA_KERNEL_FN void reciprocal(Real& d, Real x) { d = Real(1) / x; }
  static TSA_KERNEL_FN void rsqrt(Real& d, Real x) { d = Real(1) / x.sqrt(); }
  static TSA_KERNEL_FN void at_least(Mask& d, Real x, Number number) { d = x >= Real(number); }
  static TSA_KERNEL_FN void keep(Real& d, Mask mask, Number number) {
    d = Real::blendv(Real(number), d, mask);
  }
  // Complementing the exponent field of 2^e gives 2^(1 - e).
  static TSA_KERNEL_FN void inverse_scale(Real& d, Real x) {
    const Real exponent_field(std::numeric_limits<Number>::infinity());
    d = (x & exponent_field) ^ exponent_field;
  }

  // Complex numbers.
  static TSA_KERNEL_FN void fill(Complex& d, Number number) { d = {Real(number), Real(0)}; }
  static TSA_KERNEL_FN void sub(Complex& d, Complex x, Complex y) {
    d = {x.re - y.re, x.im - y.im};
  }
  static TSA_KERNEL_FN void mul(Complex& d, Complex x, Real y) { d = {x.re * y, x.im * y}; }
  static TSA_KERNEL_FN void mul(Complex& d, Complex x, Complex y) {
    d = {fnmadd(x.im, y.im, x.re * y.re), at::vec::fmadd(x.im, y.re, x.re * y.im)};
  }
  static TSA_KERNEL_FN void add_product(Complex& d, Complex x, Complex y) {
    d = {fnmadd(x.im, y.im, at::vec::fmadd(x.re, y.re, d.re)),
         at::vec::fmadd(x.im, y.re, at::vec::fmadd(x.re, y.im, d.im))};
  }
  static TSA_KERNEL_FN void sub_product(Complex& d, Complex x, Complex y) {
    d = {at::vec::fmadd(x.im, y.im, fnmadd(x.re, y.re, d.re)),
         fnmadd(x.im, y.re, fnmadd(x.re, y.im, d.im))};
  }
  // Scaled, so that the square can neither overflow nor underflow.
  static TSA_KERNEL_FN void reciprocal(Complex& d, Complex x) {
    Real scale, norm;
    magnitude(norm, x);
    inverse_scale(scale, norm);
    mul(x, x, scale);
    square(norm, x);
    mul(d, conj(x), scale / norm);
  }
  static TSA_KERNEL_FN Complex conj(Complex x) { return {x.re, x.im.neg()}; }
  static TSA_KERNEL_FN void square(Real& d, Complex x) {
    d = at::vec::fmadd(x.im, x.im, x.re * x.re);
  }
  static TSA_KERNEL_FN void add_square(Real& d, Complex x) {
    d = at::vec::fmadd(x.im, x.im, at::vec::fmadd(x.re, x.re, d));
  }
  static TSA_KERNEL_FN void magnitude(Real& d, Complex x) { max(d, x.re.abs(), x.im.abs()); }
  static TSA_KERNEL_FN void keep(Complex& d, Mask mask, Number number) {
    keep(d.re, mask, number);
    keep(d.im, mask, 0);
  }

  // Real or complex numbers.
  static TSA_KERNEL_FN Value broadcast(Scalar x) {
    if constexpr (kIsComplex) {
      return {Real(x.real()), Real(x.imag())};
    } else {
      return Real(x);
    }
  }
  static TSA_KERNEL_FN Real real(Real x) { return x; }
  static TSA_KERNEL_FN Real real(Complex x) { return x.re; }
  static TSA_KERNEL_FN Value as_value(Real x) {
    if constexpr (kIsComplex) {
      return {x, Real(0)};
    } else {
      return x;
    }
  }
  template <class T>
  static TSA_KERNEL_FN void mul_number(T& d, const T& x, Number number) {
    mul(d, x, Real(number));
  }
  static TSA_KERNEL_FN void minus_product(Value& d, Value a, Value x, Value y) {
    sub_product(a, x, y);
    d = a;
  }
  static TSA_KERNEL_FN void dot(Value& d, Value a, Value x, Value b, Value y) {
    mul(x, a, x);
    add_product(x, b, y);
    d = x;
  }
  static TSA_KERNEL_FN void cross(Value& d, Value a, Value x, Value b, Value y) {
    mul(x, a, x);
    sub_product(x, b, y);
    d = x;
  }
};

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
