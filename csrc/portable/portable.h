// Headers in this folder compile for every back end: no torch, no STL, no lambdas.
#pragma once

// Device code defines its own qualifiers before including any of them.
#ifndef TSA_KERNEL_FN
#define TSA_KERNEL_FN inline __attribute__((always_inline))
#endif

#ifndef TSA_UNROLL
#define TSA_UNROLL _Pragma("GCC unroll 16")
// For loops over bands. The common widths unroll completely, which keeps their arrays in registers.
#define TSA_UNROLL_BANDS _Pragma("GCC unroll 7")
#else
#define TSA_UNROLL_BANDS TSA_UNROLL
#endif
