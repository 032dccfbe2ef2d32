// Conversions of bfloat16_t in a SIMT function.
#pragma once

#if STAND_IN_ARCH == 3510
inline float __bfloat162float(const bfloat16_t x) { return stand_in::widen(x); }
inline bfloat16_t __float2bfloat16(const float x) { return x; }
inline bfloat16_t __float2bfloat16_rn(const float x) { return x; }
#endif
