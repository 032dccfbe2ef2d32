#include "csrc/npu/sparse/pattern.h"

#include <ATen/ops/empty.h>

namespace tsa::npu {
namespace {

// Leaves room below 2^31 for the kernels' index arithmetic.
constexpr int64_t kMaxSize = 2'000'000'000;

at::Tensor narrowed(const at::Tensor& indices) {
  const at::Tensor plain = dense_input(indices, indices.sizes());
  return plain.scalar_type() == at::kInt ? plain : plain.clamp(-1, kMaxSize + 1).to(at::kInt);
}

}  // namespace

void check_size(const char* op, const sparse::Csr& csr) {
  const int64_t nnz = csr.col.numel();
  TORCH_CHECK_NOT_IMPLEMENTED(std::max({csr.rows, csr.columns, nnz}) <= kMaxSize, op,
                              ": the matrix is ", csr.rows, " by ", csr.columns, " with ", nnz,
                              " entries; on an NPU each must be at most ", kMaxSize);
}

Pattern tiled(const Launcher& launch, const char* op, const sparse::Csr& csr,
              const at::Tensor& bounds) {
  const int64_t nnz = csr.col.numel();
  check_size(op, csr);
  const int32_t tiles =
      bounds.defined() ? bounds.size(0) - 1
                       : ascend::count_tiles(launch.device(), nnz + ascend::kRowWork * csr.rows,
                                             ascend::kTileWork);
  const ascend::SparseShape shape{static_cast<int32_t>(csr.rows),
                                  static_cast<int32_t>(csr.columns),
                                  static_cast<int32_t>(nnz),
                                  tiles,
                                  /*groups=*/1,
                                  /*width=*/1,
                                  /*x_is_shared=*/true};
  Pattern pattern{narrowed(csr.crow), narrowed(csr.col), bounds, shape};
  if (bounds.defined()) return pattern;

  pattern.bounds = at::empty({tiles + 1, 2}, pattern.crow.options());
  launch([shape, pointers = pattern.pointers(), device = launch.device()](void* stream) {
    ascend::tsa_split_tiles(pointers.crow, pointers.bounds, shape, device, stream);
  });
  return pattern;
}

at::Tensor entry_rows(const Launcher& launch, const Pattern& pattern) {
  at::Tensor rows = at::empty({pattern.shape.nnz}, pattern.col.options());
  launch([shape = pattern.shape, pointers = pattern.pointers(), rows = rows.data_ptr(),
          device = launch.device()](void* stream) {
    ascend::tsa_entry_rows(pointers, rows, shape, device, stream);
  });
  return rows;
}

}  // namespace tsa::npu
