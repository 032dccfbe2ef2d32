// Allocates the outputs of CPU ops, with their pages already mapped.
#pragma once

#include <ATen/ops/empty.h>

#include "csrc/cpu/memory.h"

namespace tsa::cpu {

// An uninitialised tensor that is about to be filled.
inline at::Tensor fresh(at::IntArrayRef shape, at::ScalarType dtype) {
  at::Tensor tensor = at::empty(shape, dtype);
  map_huge_pages(tensor.data_ptr(), tensor.nbytes());
  return tensor;
}

}  // namespace tsa::cpu
