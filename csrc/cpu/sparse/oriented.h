// The CSR arrays of a SparseMatrix or of its transpose, as raw pointers. The SparseMatrix checked
// them when it was built.
#pragma once

#include <ATen/core/Tensor.h>

namespace tsa::cpu {

template <class Index>
struct Oriented {
  Oriented(const at::Tensor& crow, const at::Tensor& col,
           const std::optional<at::Tensor>& order = {})
      : crow(crow.const_data_ptr<Index>()),
        col(col.const_data_ptr<Index>()),
        order(order && order->defined() ? order->const_data_ptr<Index>() : nullptr),
        rows(crow.numel() - 1),
        nnz(col.numel()) {}

  // Where entry p is in the caller's values.
  Index source(int64_t p) const { return order ? order[p] : p; }

  const Index *crow, *col, *order;
  int64_t rows, nnz;
};

}  // namespace tsa::cpu
