#include "csrc/banded.h"

#include <torch/library.h>

#include "csrc/cpu/banded_kernels.h"
#include "csrc/cpu/memory.h"

namespace tsa::cpu {
namespace {

at::Tensor gpsv(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                const at::Tensor& du, const at::Tensor& dw, const at::Tensor& b, int64_t algo,
                bool transpose) {
  at::Tensor x = banded::check_gpsv(ds, dl, d, du, dw, b, algo);
  if (x.numel() == 0) return x;
  map_huge_pages(x.data_ptr(), x.nbytes());
  const BatchLayout layout(BatchLayout::Items::kSystems, {&ds, &dl, &d, &du, &dw, &b, &x});
  with_active_isa([&]<Isa isa>() { solve_pentadiagonal<isa>(layout, transpose); });
  return x;
}

at::Tensor gradients(const at::Tensor& u, const at::Tensor& v, at::IntArrayRef offsets) {
  at::Tensor bands = banded::check_band_gradients(u, v, offsets);
  if (bands.numel() == 0) return bands;
  map_huge_pages(bands.data_ptr(), bands.nbytes());
  const at::Tensor first_band = bands.select(0, 0);
  const BatchLayout layout(BatchLayout::Items::kSystems, {&u, &v, &first_band});
  with_active_isa([&]<Isa isa>() { band_gradients<isa>(layout, offsets, bands.stride(0)); });
  return bands;
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, CPU, library) {
  library.impl("gpsv_interleaved_batch", gpsv);
  library.impl("_band_gradients", gradients);
}

}  // namespace tsa::cpu
