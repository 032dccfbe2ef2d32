// What every NPU op does around its kernel.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/FunctionRef.h>

#include "ascend_kernels/common/device.h"

namespace tsa::npu {

// Makes the device current while it lives, and refuses a chip that the kernels were not built for.
class Launcher {
 public:
  Launcher(const char* op, at::Device device);

  const ascend::Device& device() const { return device_; }

  // Queues `kernel(stream)` behind the work that torch_npu already holds. The kernel runs and is
  // destroyed on other threads, where releasing a tensor can deadlock: capture raw pointers only,
  // and keep their tensors alive until this returns.
  void operator()(std::function<void(void* stream)> kernel) const;

 private:
  const char* op_;
  c10::DeviceGuard guard_;
  ascend::Device device_;
  void* stream_;
};

ascend::Dtype kernel_dtype(const at::Tensor& tensor);

// Converts the tensor, if needed, from one of the NPU's tiled storage formats to a plain one, which
// its strides describe.
at::Tensor in_plain_format(const at::Tensor& tensor);

// The tensor, broadcast to `shape`, as a contiguous array in a plain storage format.
at::Tensor dense_input(const at::Tensor& tensor, at::IntArrayRef shape);

// Calls `fill` with a contiguous tensor whose values end up in `output`.
void fill_densely(at::Tensor& output, c10::function_ref<void(const at::Tensor&)> fill);

}  // namespace tsa::npu
