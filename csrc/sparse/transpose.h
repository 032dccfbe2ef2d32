// Transposes a pattern on an accelerator, with no host sync.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

#include "csrc/sparse/product_ops.h"

namespace tsa::sparse {

// The int32 pattern of the transpose, and where each of its entries came from. `rows` has the row
// of each entry.
inline std::pair<Csr, at::Tensor> transpose_by_sorting(const char* op, const Csr& csr,
                                                       const at::Tensor& rows) {
  // An NPU sorts floats far faster than integers, so each column's bits are read as a float. Adding
  // kLeastNormal makes it a positive normal float, and those are ordered as their bits are.
  constexpr int64_t kLeastNormal = 1 << 23, kMaxSize = 2'000'000'000;
  TORCH_CHECK_NOT_IMPLEMENTED(std::max({csr.rows, csr.columns, csr.col.numel()}) <= kMaxSize, op,
                              ": the matrix is ", csr.rows, " by ", csr.columns, " with ",
                              csr.col.numel(), " entries; each must be at most ", kMaxSize,
                              " to transpose it on this device, unless it is a SparseMatrix");
  const at::Tensor col = csr.col.to(at::kInt);
  const auto [keys, order] =
      col.add(kLeastNormal).view(at::kFloat).sort(/*stable=*/true, /*dim=*/0, false);
  const at::Tensor column_keys =
      at::arange(kLeastNormal, kLeastNormal + csr.columns + 1, col.options());
  const at::Tensor crow = at::searchsorted(keys, column_keys.view(at::kFloat), /*out_int32=*/true);
  return {{crow, rows.index_select(0, order).to(at::kInt), csr.columns, csr.rows}, order};
}

}  // namespace tsa::sparse
