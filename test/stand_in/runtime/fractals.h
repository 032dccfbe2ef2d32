// The unit in which the cube's operands move: 16 lines of 8 floats.
#pragma once

#include "core.h"

namespace stand_in {

constexpr int64_t kFractalLines = 16, kLineFloats = 8;
constexpr int64_t kFractalFloats = kFractalLines * kLineFloats;
constexpr size_t kFractalBytes = kFractalFloats * sizeof(float);

constexpr int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }

// Checks and records an access to `count` floats from `first` on, and returns them.
inline float* access_floats(Memory memory, Local tensor, int64_t first, int64_t count,
                            size_t alignment, bool writes) {
  tensor.data += first * sizeof(float);
  memories[memory].access(core.ordering, {tensor, count * sizeof(float), alignment}, writes);
  return reinterpret_cast<float*>(tensor.data);
}

}  // namespace stand_in
