// The SIMT kernels on CUDA.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "csrc/simt/backends.h"
#include "csrc/simt/launch.h"

namespace tsa::simt {

Launcher::Launcher(const char*, at::Device device)
    : guard_(device),
      cores_(at::cuda::getCurrentDeviceProperties()->multiProcessorCount),
      queue_([](std::function<void(void*)> kernel) {
        kernel(c10::cuda::getCurrentCUDAStream().stream());
        C10_CUDA_KERNEL_LAUNCH_CHECK();
      }) {}

at::Tensor addressable(const at::Tensor& tensor) { return tensor; }

TORCH_LIBRARY_IMPL(sparse_ascend, CUDA, library) {
  banded::register_ops(library, &banded_backend());
  banded::register_smoother_ops(library, smooth_on_threads);
  register_sparse_ops(library);
  register_sparse_solve(library);
}

}  // namespace tsa::simt
