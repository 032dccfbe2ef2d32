// The back end for the sparse products on the A2 and A3, which launches the vector kernels.
#include <ATen/ops/empty.h>

#include "csrc/npu/sparse/pattern.h"
#include "csrc/sparse/product_ops.h"
#include "csrc/sparse/transpose.h"

namespace tsa::npu {
namespace {

ascend::SparseShape shape_of(const char* op, const Pattern& pattern, int64_t groups,
                             int64_t width) {
  constexpr int64_t kMaxWidth = 1'000'000'000;  // a copy's stride in bytes must fit 32 bits
  TORCH_CHECK_NOT_IMPLEMENTED(width <= kMaxWidth, op, ": the dense rows have ", width,
                              " elements; on an NPU they must have at most ", kMaxWidth);
  ascend::SparseShape shape = pattern.shape;
  shape.groups = groups;
  shape.width = width;
  return shape;
}

// A [groups, size, width] view in the axis order that the shape's kernel takes.
at::Tensor in_kernel_order(const at::Tensor& dense, int64_t groups, int64_t size,
                           const ascend::SparseShape& shape) {
  const at::Tensor rows = dense.view({groups, size, shape.width});
  return ascend::is_wide(shape) ? rows : rows.transpose(1, 2);
}

at::Tensor plain(const at::Tensor& tensor) { return dense_input(tensor, tensor.sizes()); }

void multiply(const sparse::Product& product) {
  const Launcher launch(product.op, product.out.device());
  const int64_t groups = product.groups, nnz = product.pattern.col.numel();
  std::optional<Packed> packed;
  if (product.packed.defined()) packed.emplace(product.packed, nnz);
  Pattern pattern =
      tiled(launch, product.op, product.pattern, packed ? packed->bounds : at::Tensor());
  if (product.out.numel() == 0) {
    entry_rows(launch, pattern);  // for its checks
    return;
  }

  at::Tensor order = product.order;
  if (product.transpose) {
    sparse::Csr transpose;
    std::tie(transpose, order) = sparse::transpose_by_sorting(
        product.op, {pattern.crow, pattern.col, pattern.shape.rows, pattern.shape.columns},
        entry_rows(launch, pattern));
    pattern = tiled(launch, product.op, transpose);
  }
  at::Tensor values = packed ? packed->values : plain(product.values).view({groups, nnz});
  if (!packed && order.defined()) values = values.index_select(1, order);

  ascend::SparseShape shape = shape_of(product.op, pattern, groups, product.width);
  shape.x_is_shared = product.x_is_shared;
  ascend::TiledPattern pointers = pattern.pointers();
  if (packed && !ascend::is_wide(shape)) {
    pointers.col = packed->col.data_ptr();
    pointers.runs = packed->runs.data_ptr();
  }
  const at::Tensor x =
      plain(in_kernel_order(product.x, shape.x_is_shared ? 1 : groups, shape.columns, shape));
  const at::Tensor carries = at::empty({groups, shape.tiles, shape.width}, product.out.options());
  const ascend::Dtype dtype = kernel_dtype(product.values);
  const ascend::Device device = launch.device();

  at::Tensor out = in_kernel_order(product.out, groups, shape.rows, shape);
  fill_densely(out, [&](const at::Tensor& dense_out) {
    launch([=, values = values.data_ptr(), x = x.data_ptr(), out = dense_out.data_ptr(),
            carries = carries.data_ptr()](void* stream) {
      (ascend::is_wide(shape) ? ascend::tsa_multiply_wide : ascend::tsa_multiply_narrow)(
          pointers, values, dtype, x, out, carries, shape, device, stream);
    });
  });
  if (shape.tiles == 1) return;
  launch([=, carries = carries.data_ptr(), out = product.out.data_ptr()](void* stream) {
    ascend::tsa_add_carries(pointers.bounds, carries, out, dtype, shape, device, stream);
  });
}

void sample(const sparse::Sample& sample) {
  const Launcher launch("sddmm", sample.out.device());
  const Pattern pattern = tiled(launch, "sddmm", sample.pattern);
  const at::Tensor rows = entry_rows(launch, pattern);
  if (sample.out.numel() == 0) return;

  ascend::SparseShape shape = shape_of("sddmm", pattern, sample.groups, sample.depth);
  shape.tiles = ascend::count_tiles(launch.device(), shape.nnz, ascend::kSampleTileEntries);
  const at::Tensor a = plain(in_kernel_order(sample.a, shape.groups, shape.rows, shape));
  const at::Tensor b = plain(in_kernel_order(sample.b, shape.groups, shape.columns, shape));
  launch([shape, row = rows.data_ptr(), col = pattern.col.data_ptr(), a = a.data_ptr(),
          b = b.data_ptr(), out = sample.out.data_ptr(), device = launch.device()](void* stream) {
    ascend::tsa_sample(row, col, a, b, out, shape, device, stream);
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  static constexpr sparse::Backend backend{multiply, sample};
  sparse::register_products(library, &backend);
  library.impl("_pack", pack);
}

}  // namespace tsa::npu
