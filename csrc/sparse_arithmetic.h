// Sums, products and conversions of sparse matrices. Only the CPU has kernels for them; the other
// devices get by with the ops that they have, in _sparse_arithmetic.py and _sparse_entries.py.
#pragma once

#include <ATen/core/Tensor.h>

namespace tsa::sparse {

constexpr const char *kSumOp = "SparseMatrix sum", *kProductOp = "SparseMatrix product";

// Checks the values of two operands against any array with an element for each of their entries.
// Returns the shape of the output, whose entries are counted likewise.
c10::SymDimVector check_values(const char* op, const at::Tensor& a, const at::Tensor& entries_a,
                               const at::Tensor& b, const at::Tensor& entries_b,
                               const at::Tensor& entries_out);

// Returns the shape of the output of `_sum_at`.
c10::SymDimVector check_places(const at::Tensor& values, const at::Tensor& places,
                               c10::SymIntArrayRef shape);

}  // namespace tsa::sparse
