// The analysis of a sparse triangular solve. csrc/sparse/solve_ops.h describes what it gives.
#pragma once

#include "csrc/cpu/sparse/oriented.h"

namespace tsa::cpu {

[[noreturn]] void refuse_row(int64_t row);

// The five arrays of a Schedule. Rows change places only within blocks of `block_rows`.
std::vector<at::Tensor> find_levels(const Oriented<int32_t>& pattern, bool is_sorted, bool upper,
                                    bool unit, int64_t block_rows);

}  // namespace tsa::cpu
