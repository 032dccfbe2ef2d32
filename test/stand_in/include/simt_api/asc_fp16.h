// Conversions of half in a SIMT function.
#pragma once

#if STAND_IN_ARCH == 3510
inline float __half2float(const half x) { return x; }
inline half __float2half(const float x) { return x; }
inline half __float2half_rn(const float x) { return x; }
#endif
