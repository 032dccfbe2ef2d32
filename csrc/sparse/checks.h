// The sparse ops' argument checks, on symbolic sizes.
#pragma once

#include "csrc/core/checks.h"

namespace tsa::sparse {

// The arguments of spmv, spmm and _matrix_product.
struct ProductCall {
  const char* op;
  const at::Tensor &crow, &col, &values;
  c10::SymInt rows, columns;
  const at::Tensor& x;
  bool x_is_vector;
  std::optional<at::ScalarType> out_dtype;
  bool transpose = false;
  at::Tensor y;
  at::Scalar alpha = 1, beta = 0;
};

void check_value_dtype(const char* op, const Argument& values);
void check_indices(const char* op, const at::Tensor& crow, const at::Tensor& col);

// These return the batch shape that their operands broadcast to. A product's y is checked against
// that shape, but does not enlarge it.
c10::SymDimVector check_product(const ProductCall& call);
c10::SymDimVector check_sddmm(const at::Tensor& crow, const at::Tensor& col, const at::Tensor& a,
                              const at::Tensor& b);

}  // namespace tsa::sparse
