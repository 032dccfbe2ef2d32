// The sparse products, up to the point where a back end takes over.
//
// Checks, broadcasting, dtype conversion and the scalars are handled here, once. A back end sees
// contiguous operands, and the dense ones are in the compute type: float32 for the half types.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "csrc/core/library.h"

namespace tsa::sparse {

// A pattern as the caller gave it: only the lengths of its arrays have been checked.
struct Csr {
  at::Tensor crow, col;  // contiguous; both int32 or both int64
  int64_t rows, columns;
};

// out[g] = A[g] x[g], or A[g]^T x[g], for each of `groups` sets of values.
struct Product {
  const char* op;
  Csr pattern;
  bool transpose;
  at::Tensor values;  // [groups, nnz] in memory, whatever its sizes; may be of a half type
  at::Tensor x, out;  // [groups or 1, *, width] and [groups, *, width] in memory
  int64_t groups, width;
  bool x_is_shared;

  // Optional. Only a SparseMatrix sets these, and only when `transpose` is false.
  at::Tensor order;               // entry p has the value values[g, order[p]]
  at::Tensor packed;              // from _pack, with the same values
  std::optional<Csr> by_columns;  // the pattern of A^T, if its entries are in the order of `values`
};

// out[g, p] = a[g, row of p] . b[g, col[p]]
struct Sample {
  Csr pattern;
  at::Tensor a, b, out;  // [groups, rows, depth], [groups, columns, depth] and [groups, nnz]
  int64_t groups, depth;
};

// `multiply` and `sample` must fill `out`. They are called even if it is empty, so that a malformed
// pattern is still reported.
struct Backend {
  void (*multiply)(const Product&);
  void (*sample)(const Sample&);
  Copy copy = copy_with_torch;
  // Optional: sums = alpha sums + beta y in one pass, for contiguous tensors of one floating type.
  void (*scale_and_add)(const at::Tensor& sums, const at::Scalar& alpha, const at::Tensor& y,
                        const at::Scalar& beta) = nullptr;
};

// Sets the dense operands and the batch sizes of `product`, whose values must be set already, and
// calls `run`. `out` is contiguous, in the compute type and of the broadcast shape.
void run_on_operands(Product& product, const at::Tensor& x, bool x_is_vector, const at::Tensor& out,
                     Copy copy, c10::function_ref<void()> run);

// Registers spmv, spmm, sddmm and _matrix_product. For the Meta device `backend` is null.
C10_EXPORT void register_products(torch::Library& library, const Backend* backend);

// The narrowest index type that holds a pattern of these sizes, and its transpose.
at::ScalarType narrowest_index_type(const c10::SymInt& rows, int64_t columns,
                                    const c10::SymInt& nnz);

// Checks the dtypes and shapes of a pattern, but not its contents, for `_transpose_pattern` and
// `_pack`.
C10_EXPORT Csr checked_pattern(const char* op, const at::Tensor& crow, const at::Tensor& col,
                               int64_t columns);

}  // namespace tsa::sparse
