#pragma once

#include "csrc/batch_layout.h"
#include "csrc/cpu/isa.h"

namespace tsa::cpu {

// `to.copy_(from)`, for a dense `to` of the same shape in a compute type. Where that transposes,
// this is several times faster.
void copy(const at::Tensor& from, const at::Tensor& to);

// Operands: the source and the target, matrices with `columns` columns.
template <Isa>
void copy_matrices(const BatchLayout& layout, int64_t columns);

}  // namespace tsa::cpu
