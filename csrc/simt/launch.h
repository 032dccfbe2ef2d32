// Starts SIMT kernels from the torch side. csrc/cuda/ and csrc/npu/ each define what is particular
// to their device.
#pragma once

#include <ATen/ceil_div.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "csrc/simt/kernels/arguments.h"

namespace tsa::simt {

// Makes the device current while it lives, and queues kernels on its current stream.
class Launcher {
 public:
  Launcher(const char* op, at::Device device);  // particular to the device

  int64_t cores() const { return cores_; }

  // About a thread for each item. Few items make small blocks, so that they reach every core.
  template <class Args>
  Grid grid(int64_t items, int64_t blocks_per_core = kAnyNumber) const {
    const int64_t warps = at::ceil_div<int64_t>(std::max<int64_t>(items, 1), kWarp);
    const int64_t per_block =
        std::min<int64_t>(at::ceil_div<int64_t>(warps, cores_), Args::kThreads / kWarp);
    return blocks(at::ceil_div<int64_t>(warps, per_block), per_block * kWarp, blocks_per_core);
  }

  // A grid for `count` blocks of work. If that is more than the cores may have, it has fewer
  // blocks, each of which loops over about equally many.
  Grid blocks(int64_t count, int64_t threads, int64_t blocks_per_core = kAnyNumber) const {
    const int64_t turns =
        at::ceil_div<int64_t>(count, cores_ * std::min(blocks_per_core, blocks_per_core_));
    return {static_cast<uint32_t>(at::ceil_div<int64_t>(count, turns)),
            static_cast<uint32_t>(threads)};
  }

  // The tensors that `args` points to must live until this returns.
  template <class Args>
  void operator()(void (*kernel)(const Args&, Grid), const Args& args, Grid grid) const {
    queue_([=](void* stream) { kernel(args, {grid.blocks, grid.threads, stream}); });
  }

  template <class Args>
  void operator()(void (*kernel)(const Args&, Grid), const Args& args, int64_t items) const {
    (*this)(kernel, args, grid<Args>(items));
  }

 private:
  static constexpr int64_t kAnyNumber = 1 << 16;

  c10::DeviceGuard guard_;
  int64_t cores_, blocks_per_core_ = kAnyNumber;
  std::function<void(std::function<void(void* stream)>)> queue_;
};

// Converts the tensor, if needed, to a storage format that its strides describe, since an NPU also
// has tiled formats. Each device defines this.
at::Tensor addressable(const at::Tensor& tensor);

// 0 for an undefined tensor.
inline uint64_t address_of(const at::Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<uint64_t>(tensor.const_data_ptr()) : 0;
}

inline Dtype kernel_dtype(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return Dtype::kHalf;
    case at::kBFloat16:
      return Dtype::kBFloat16;
    case at::kInt:
      return Dtype::kInt;
    case at::kDouble:
      return Dtype::kDouble;
    case at::kComplexFloat:
      return Dtype::kComplex64;
    case at::kComplexDouble:
      return Dtype::kComplex128;
    default:
      TORCH_INTERNAL_ASSERT(dtype == at::kFloat);
      return Dtype::kFloat;
  }
}

}  // namespace tsa::simt
