#include "csrc/banded.h"

#include <ATen/ops/empty.h>
#include <torch/library.h>

#include "ascend_kernels/banded.h"
#include "csrc/npu/launch.h"
#include "csrc/portable/banded_qr.h"

namespace tsa::npu {
namespace {

at::Tensor gpsv(const at::Tensor& ds, const at::Tensor& dl, const at::Tensor& d,
                const at::Tensor& du, const at::Tensor& dw, const at::Tensor& b, int64_t algo,
                bool transpose) {
  at::Tensor x = banded::check_gpsv(ds, dl, d, du, dw, b, algo);
  const Launcher launch("gpsv_interleaved_batch", x.device());
  if (x.numel() == 0) return x;

  const int64_t m = x.size(0);
  const auto tiling = ascend::plan_banded(
      launch.device(), m, x.numel() / m,
      transpose ? banded::kFactorWords<2, true> : banded::kFactorWords<2, false>);
  std::array<at::Tensor, 6> inputs{ds, dl, d, du, dw, b};
  for (at::Tensor& input : inputs) input = dense_input(input, x.sizes());
  const at::Tensor workspace =
      at::empty({tiling.cores, tiling.workspace_floats}, x.options().dtype(at::kFloat));

  fill_densely(x, [&](const at::Tensor& dense_x) {
    std::array<void*, 7> operands;
    std::ranges::transform(inputs, operands.begin(), [](auto& input) { return input.data_ptr(); });
    operands.back() = dense_x.data_ptr();
    launch([=, workspace = workspace.data_ptr(), dtype = kernel_dtype(x)](void* stream) {
      ascend::tsa_solve_pentadiagonal(operands.data(), workspace, dtype, transpose, tiling, stream);
    });
  });
  return x;
}

at::Tensor gradients(const at::Tensor& u, const at::Tensor& v, at::IntArrayRef offsets) {
  at::Tensor bands = banded::check_band_gradients(u, v, offsets);
  const Launcher launch("_band_gradients", bands.device());
  if (bands.numel() == 0) return bands;

  const int64_t m = bands.size(1), batch = bands.numel() / bands.size(0) / m;
  const auto tiling = ascend::plan_banded(launch.device(), m, batch, /*factor_words=*/0);
  ascend::GradientOffsets packed{{}, static_cast<int32_t>(offsets.size())};
  std::ranges::copy(offsets, packed.values);
  const at::Tensor dense_u = dense_input(u, bands.sizes().slice(1));
  const at::Tensor dense_v = dense_input(v, bands.sizes().slice(1));

  fill_densely(bands, [&](const at::Tensor& dense_bands) {
    launch([=, u = dense_u.data_ptr(), v = dense_v.data_ptr(), bands = dense_bands.data_ptr(),
            dtype = kernel_dtype(bands)](void* stream) {
      ascend::tsa_band_gradients(u, v, bands, dtype, packed, tiling, stream);
    });
  });
  return bands;
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  library.impl("gpsv_interleaved_batch", gpsv);
  library.impl("_band_gradients", gradients);
}

}  // namespace tsa::npu
