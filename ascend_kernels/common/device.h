// What tiling needs to know of the device. Plain C++, shared with the torch side.
#pragma once

#include <cstdint>

namespace tsa::ascend {

enum class Dtype : int32_t { kFloat, kHalf, kBFloat16, kInt };

struct Device {
  int64_t vector_cores, cube_cores;
  int64_t ub_bytes;  // how much of a vector core's UB a kernel may allocate
  int64_t l2_bytes;
};

// One vector instruction handles multiples of this many floats, and comparisons need whole ones.
constexpr int32_t kVectorFloats = 64;

// A word is a float or an int32. An operand in UB must start at a multiple of kBlockWords words.
constexpr int32_t kWordBytes = 4, kBlockWords = 8;

}  // namespace tsa::ascend
