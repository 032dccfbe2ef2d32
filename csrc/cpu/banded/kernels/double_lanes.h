// The arithmetic that portable/smoother_filter.h asks for, with one series per float64 SIMD lane.
//
// These are the compiler's own vectors. With at::vec, the result of each comparison would be moved
// out of AVX-512's mask registers and back, and latency is what limits this recurrence.
#pragma once

#include <bit>

#include "csrc/cpu/kernels/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

struct DoubleLanes {
  static constexpr int kWidth = kFullWidth<double>;
  using Number = double;
  using Value = Pack<double, kWidth>;
  using Mask = Pack<int64_t, kWidth>;

  static TSA_KERNEL_FN Value all(double number) { return number - Value{}; }

  static TSA_KERNEL_FN Value load(const double* data) { return cpu::load<kWidth>(data); }
  // Intrinsics are used because GCC would otherwise convert each half of the vector separately.
  static TSA_KERNEL_FN Value load(const float* data) {
#if defined(CPU_CAPABILITY_AVX512)
    return _mm512_cvtps_pd(_mm256_loadu_ps(data));
#elif defined(CPU_CAPABILITY_AVX2)
    return _mm256_cvtps_pd(_mm_loadu_ps(data));
#else
    return __builtin_convertvector(cpu::load<kWidth>(data), Value);
#endif
  }
  template <class Scalar>
  static TSA_KERNEL_FN void store(Scalar* data, Value x) {
    // A typed store, unlike memcpy, cannot alias a pointer or a count, so the compiler need not
    // load those again.
    typedef Scalar Stored __attribute__((vector_size(kWidth * sizeof(Scalar)), aligned(1)));
    *reinterpret_cast<Stored*>(data) = __builtin_convertvector(x, Pack<Scalar, kWidth>);
  }

  static TSA_KERNEL_FN void fill(Value& d, double number) { d = all(number); }
  static TSA_KERNEL_FN void copy(Value& d, Value x) { d = x; }
  static TSA_KERNEL_FN void add(Value& d, Value x, Value y) { d = x + y; }
  static TSA_KERNEL_FN void add_number(Value& d, Value x, double number) { d = x + number; }
  static TSA_KERNEL_FN void sub(Value& d, Value x, Value y) { d = x - y; }
  static TSA_KERNEL_FN void mul(Value& d, Value x, Value y) { d = x * y; }
  static TSA_KERNEL_FN void mul_number(Value& d, Value x, double number) { d = x * number; }
  static TSA_KERNEL_FN void reciprocal(Value& d, Value x) { d = 1 / x; }
  static TSA_KERNEL_FN void add_product(Value& d, Value x, Value y) { d += x * y; }
  static TSA_KERNEL_FN void sub_product(Value& d, Value x, Value y) { d -= x * y; }
  static TSA_KERNEL_FN void dot(Value& d, Value a, Value x, Value b, Value y) { d = a * x + b * y; }
  static TSA_KERNEL_FN void cross(Value& d, Value a, Value x, Value b, Value y) {
    d = a * x - b * y;
  }

  static TSA_KERNEL_FN void max(Value& d, Value x, Value y) { d = y > x ? y : x; }
  static TSA_KERNEL_FN void min(Value& d, Value x, Value y) { d = y < x ? y : x; }
  static TSA_KERNEL_FN void at_least(Mask& d, Value x, double number) { d = x >= number; }
  static TSA_KERNEL_FN void below(Mask& d, Value x, double number) { d = x < number; }
  static TSA_KERNEL_FN void is_number(Mask& d, Value x) { d = x == x; }
  static TSA_KERNEL_FN void select(Value& d, Mask mask, Value x, Value y) { d = mask ? x : y; }
  static TSA_KERNEL_FN void keep(Value& d, Mask mask, double number) { d = mask ? d : all(number); }

  static TSA_KERNEL_FN void magnitude(Value& d, Value x) {
    d = as_value(bits(x) & ~bits(all(-0.0)));
  }
  // Complementing the exponent field of 2^e gives 2^(1 - e).
  static TSA_KERNEL_FN void inverse_scale(Value& d, Value x) {
    d = as_value(~bits(x) & bits(all(__builtin_inf())));
  }

 private:
  static TSA_KERNEL_FN Mask bits(Value x) { return std::bit_cast<Mask>(x); }
  static TSA_KERNEL_FN Value as_value(Mask x) { return std::bit_cast<Value>(x); }
};

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
