// A CSR pattern in the form that the kernels take, and its packed form.
#pragma once

#include "ascend_kernels/sparse/tiling.h"
#include "csrc/npu/launch.h"
#include "csrc/sparse/product_ops.h"

namespace tsa::npu {

struct Pattern {
  at::Tensor crow, col, bounds;  // int32
  ascend::SparseShape shape;     // for one vector

  ascend::TiledPattern pointers() const {
    return {crow.data_ptr(), col.data_ptr(), bounds.data_ptr(), /*runs=*/nullptr};
  }
};

void check_size(const char* op, const sparse::Csr& csr);

// Converts the indices to int32 and cuts the pattern into tiles, unless `bounds` already holds the
// cuts. An index too large for int32 is clamped, not wrapped, so the kernels still refuse it.
Pattern tiled(const Launcher& launch, const char* op, const sparse::Csr& csr,
              const at::Tensor& bounds = {});

// The row of each entry. The device stops here if the pattern is malformed.
at::Tensor entry_rows(const Launcher& launch, const Pattern& pattern);

// Views of what `pack` returns. `col` holds window offsets in the tiles that have runs.
struct Packed {
  Packed(const at::Tensor& packed, int64_t nnz);

  at::Tensor bounds, runs, col, values;
};

at::Tensor pack(const at::Tensor& crow, const at::Tensor& col, const at::Tensor& values,
                int64_t columns);

}  // namespace tsa::npu
