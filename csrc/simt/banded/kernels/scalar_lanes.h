// The arithmetic that the recurrences of portable/ ask for, with one system per thread.
#pragma once

#include "csrc/simt/kernels/common.h"

namespace tsa::simt {

template <class T>
struct PartOf {
  using Type = T;
};

template <class Number>
struct PartOf<Complex<Number>> {
  using Type = Number;
};

template <class T>
struct ScalarLanes {
  using Number = typename PartOf<T>::Type;
  using Real = Number;
  using Value = T;
  using Mask = bool;
  using Pair = Complex<Number>;

  static TSA_KERNEL_FN Real real(Real x) { return x; }
  static TSA_KERNEL_FN Real real(Pair x) { return x.re; }
  static TSA_KERNEL_FN Real conj(Real x) { return x; }
  static TSA_KERNEL_FN Pair conj(Pair x) { return {x.re, -x.im}; }
  static TSA_KERNEL_FN Value as_value(Real x) { return Value{x}; }
  static TSA_KERNEL_FN void square(Real& d, Real x) { d = x * x; }
  static TSA_KERNEL_FN void square(Real& d, Pair x) { d = x.re * x.re + x.im * x.im; }
  static TSA_KERNEL_FN void add_square(Real& d, Real x) { d += x * x; }
  static TSA_KERNEL_FN void add_square(Real& d, Pair x) { d += x.re * x.re + x.im * x.im; }
  static TSA_KERNEL_FN void magnitude(Real& d, Real x) { d = absolute(x); }
  static TSA_KERNEL_FN void magnitude(Real& d, Pair x) { max(d, absolute(x.re), absolute(x.im)); }

  static TSA_KERNEL_FN void add(Real& d, Real x, Real y) { d = x + y; }
  static TSA_KERNEL_FN void max(Real& d, Real x, Real y) { d = larger(x, y); }
  static TSA_KERNEL_FN void min(Real& d, Real x, Real y) { d = lesser(y, x); }
  static TSA_KERNEL_FN void add_number(Real& d, Real x, Number number) { d = x + number; }
  static TSA_KERNEL_FN void reciprocal(Real& d, Real x) { d = 1 / x; }
  // Scaled, so that the square can neither overflow nor underflow.
  static TSA_KERNEL_FN void reciprocal(Pair& d, Pair x) {
    Real scale, norm;
    magnitude(norm, x);
    inverse_scale(scale, norm);
    square(norm, x * scale);
    d = conj(x * scale) * (scale / norm);
  }
  static TSA_KERNEL_FN void below(Mask& d, Real x, Number number) { d = x < number; }
  static TSA_KERNEL_FN void is_number(Mask& d, Real x) { d = x == x; }
  static TSA_KERNEL_FN void select(Real& d, Mask mask, Real x, Real y) { d = mask ? x : y; }
  static TSA_KERNEL_FN void rsqrt(Real& d, Real x) { d = inverse_root(x); }
  // Complementing the exponent field of 2^e gives 2^(1 - e).
  static TSA_KERNEL_FN void inverse_scale(Real& d, Real x) { d = complement_exponent(x); }
  static TSA_KERNEL_FN void at_least(Mask& d, Real x, Number number) { d = x >= number; }

  static TSA_KERNEL_FN void add_product(Value& d, Value x, Value y) { d = d + x * y; }
  static TSA_KERNEL_FN void sub_product(Value& d, Value x, Value y) { d = d - x * y; }
  static TSA_KERNEL_FN void minus_product(Value& d, Value a, Value x, Value y) { d = a - x * y; }
  static TSA_KERNEL_FN void dot(Value& d, Value a, Value x, Value b, Value y) { d = a * x + b * y; }
  static TSA_KERNEL_FN void cross(Value& d, Value a, Value x, Value b, Value y) {
    d = a * x - b * y;
  }

  // For a Real or a Value.
  template <class D>
  static TSA_KERNEL_FN void fill(D& d, Number number) {
    d = D{number};
  }
  template <class D>
  static TSA_KERNEL_FN void copy(D& d, D x) {
    d = x;
  }
  template <class D>
  static TSA_KERNEL_FN void sub(D& d, D x, D y) {
    d = x - y;
  }
  template <class D, class Y>
  static TSA_KERNEL_FN void mul(D& d, D x, Y y) {
    d = x * y;
  }
  template <class D>
  static TSA_KERNEL_FN void mul_number(D& d, D x, Number number) {
    d = x * number;
  }
  template <class D>
  static TSA_KERNEL_FN void keep(D& d, Mask mask, Number number) {
    d = mask ? d : D{number};
  }
};

}  // namespace tsa::simt
