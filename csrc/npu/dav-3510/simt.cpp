// The SIMT kernels on the 950.
#include "csrc/npu/banded/launches.h"
#include "csrc/npu/launch.h"
#include "csrc/simt/backends.h"
#include "csrc/simt/banded/kernels/arguments.h"
#include "csrc/simt/launch.h"

namespace tsa::simt {

// A core runs one block at a time, so more blocks would only add their start-up.
Launcher::Launcher(const char* op, at::Device device) : guard_(device), blocks_per_core_(1) {
  const auto launch = std::make_shared<npu::Launcher>(op, device);
  cores_ = launch->device().vector_cores;
  queue_ = [launch](std::function<void(void*)> kernel) { (*launch)(std::move(kernel)); };
}

at::Tensor addressable(const at::Tensor& tensor) { return npu::in_plain_format(tensor); }

namespace {

// Narrow bands use the SIMT kernels. A window that is too wide for a thread's registers still fits
// UB, so wider bands use the vector kernels, which keep it there.
const banded::Backend& backend_for(int64_t bands) {
  return bands / 2 <= kMaxNarrowWidth ? banded_backend() : npu::vector_backend();
}

const banded::Backend& backend_for(const banded::Partitions& parts) {
  return is_narrow_partition(parts.bands.size() - 1, parts.separator) ? banded_backend()
                                                                      : npu::vector_backend();
}

banded::Backend mixed_backend() {
  banded::Backend backend = banded_backend();
  backend.solve = [](const banded::Solve& solve) { backend_for(solve.bands.size()).solve(solve); };
  backend.factor = [](at::TensorList bands, const at::Tensor& out) {
    backend_for(bands.size()).factor(bands, out);
  };
  backend.invert = [](const at::Tensor& factor, const at::Tensor& out) {
    backend_for(out.size(0)).invert(factor, out);
  };
  backend.reduce = [](const banded::Partitions& parts) { backend_for(parts).reduce(parts); };
  backend.expand = [](const banded::Partitions& parts) { backend_for(parts).expand(parts); };
  return backend;
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  static const banded::Backend backend = mixed_backend();
  banded::register_ops(library, &backend);
  banded::register_smoother_ops(library, smooth_on_threads);
  register_sparse_ops(library);
  register_sparse_solve(library);
}

}  // namespace tsa::simt
