// Sums, products and conversions of sparse matrices. Only the CPU has kernels for them. On other
// devices they are composed from other ops, here and in the Python package's _sparse/.
#pragma once

#include "csrc/sparse/index_lists.h"

namespace tsa::sparse {

constexpr const char* kProductOp = "SparseMatrix product";

// These check the values of two operands, and return the shape of the result's.
c10::SymDimVector check_sum(const at::Tensor& a, const at::Tensor& b, const SumPlaces& places);
c10::SymDimVector check_product(const at::Tensor& a, const at::Tensor& b,
                                const ProductPatterns& patterns);

// `_add_entries` for any device, dtype and pattern.
at::Tensor add_by_places(const at::Tensor& a, const at::Tensor& b, const SumPlaces& places,
                         bool repeats);

// Returns the shape of the output of `_sum_at`.
c10::SymDimVector check_places(const at::Tensor& values, const at::Tensor& places,
                               c10::SymIntArrayRef shape);

}  // namespace tsa::sparse
