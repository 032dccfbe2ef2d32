#pragma once

#include "csrc/batch_layout.h"
#include "csrc/cpu/isa.h"

namespace tsa::cpu {

// Operands: the five bands, lowest first, then b and x.
template <Isa>
void solve_pentadiagonal(const BatchLayout& layout, bool transpose);

// Operands: u, v and the first band of the output, whose others follow `band_stride` apart.
template <Isa>
void band_gradients(const BatchLayout& layout, c10::IntArrayRef offsets, int64_t band_stride);

}  // namespace tsa::cpu
