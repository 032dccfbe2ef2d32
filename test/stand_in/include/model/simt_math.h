// A thread's scalar functions. The exact ones, such as fabsf and fmaf, are the host's.
#pragma once

#include <math.h>

#include "elementwise.h"

namespace stand_in {

// For functions that are promised only to 1 ulp, and without subnormals.
inline float within_one_ulp(float x) { return perturbs_ulp() ? perturbed(flushed(x)) : flushed(x); }

}  // namespace stand_in

inline float stand_in_sqrtf(float x) {
  return stand_in::within_one_ulp(__builtin_sqrtf(stand_in::flushed(x)));
}
#define sqrtf stand_in_sqrtf

inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

inline float fdividef(float x, float y) {
  return stand_in::within_one_ulp(stand_in::flushed(x) / stand_in::flushed(y));
}

inline float __int_as_float(const int x) { return stand_in::float_of(x); }
inline float __uint_as_float(const unsigned int x) { return stand_in::float_of(x); }
inline int __float_as_int(const float x) { return stand_in::bits_of(x); }
inline unsigned int __float_as_uint(const float x) { return stand_in::bits_of(x); }

inline int __popc(unsigned int x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
