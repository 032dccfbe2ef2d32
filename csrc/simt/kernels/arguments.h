// What every launch passes to the kernels' side. Plain C++, shared with the torch side.
//
// A kernel's arguments are one struct of numbers, addresses included, with a constant `kThreads`:
// the most threads in a block. That bounds the registers of a thread on the 950, to 127 for 256
// threads and 64 for 512.
#pragma once

#include <cstdint>

namespace tsa::simt {

constexpr int kWarp = 32;

enum class Dtype : int32_t { kFloat, kHalf, kBFloat16, kInt, kDouble, kComplex64, kComplex128 };

// Blocks have whole warps. There may be fewer threads than items, so kernels stride over the grid.
struct Grid {
  uint32_t blocks, threads;
  void* stream;
};

}  // namespace tsa::simt
