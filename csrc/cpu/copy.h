// Copies that change a layout or a dtype, for the CPU's back ends.
#pragma once

#include "csrc/core/batch_layout.h"
#include "csrc/cpu/isa.h"

namespace tsa::cpu {

// `to.copy_(from)`, for a fresh, dense `to` of the same shape. Where that transposes, or converts a
// half type, or is small, this is several times faster.
void copy(const at::Tensor& from, const at::Tensor& to);

// Operands: the source and the target, matrices with `columns` columns.
template <Isa>
void copy_matrices(const BatchLayout& layout, int64_t columns);

// `to` is dense. One of the two dtypes is the compute type of the other.
template <Isa>
void copy_line(const Strided& from, const Strided& to, int64_t count);

}  // namespace tsa::cpu
