// Turns tensors into the contiguous arrays of ascend_kernels/banded/tiling.h.
#pragma once

#include <ATen/ops/empty.h>

#include "ascend_kernels/banded/tiling.h"
#include "csrc/npu/launch.h"

namespace tsa::npu {

// The operands of one launch. It keeps their copies alive.
class BandedArrays {
 public:
  // With `are_partitions`, operands are [..., partitions, *batch] and each system is a group.
  explicit BandedArrays(at::IntArrayRef batch, bool are_partitions = false)
      : batch_(batch), are_partitions_(are_partitions) {}

  // An operand that the whole batch shares is passed once, not expanded. An undefined tensor
  // becomes an absent array.
  ascend::BandedArray input(const at::Tensor& tensor) {
    if (!tensor.defined()) return {};
    at::Tensor plain = in_plain_format(tensor);
    at::DimVector shape(plain.sizes());
    const int64_t first = plain.dim() - batch_.size();
    bool is_shared = c10::multiply_integers(batch_) > 1;
    for (int64_t axis = first; axis < plain.dim(); ++axis) {
      is_shared &= plain.size(axis) == 1 || plain.stride(axis) == 0;
      shape[axis] = batch_[axis - first];
    }
    plain = plain.expand(shape);
    for (int64_t axis = first; is_shared && axis < plain.dim(); ++axis)
      plain = plain.narrow(axis, 0, 1);
    return describe(in_kernel_order(plain).contiguous(), is_shared);
  }

  ascend::Bands inputs(at::TensorList bands) {
    ascend::Bands all{};
    std::ranges::transform(bands, all.arrays, [&](const at::Tensor& band) { return input(band); });
    return all;
  }

  // With `is_partial`, what the kernel does not write keeps its value.
  ascend::BandedArray output(const at::Tensor& tensor, bool is_partial = false) {
    const at::Tensor target = in_kernel_order(tensor);
    if (target.is_contiguous()) return describe(target, false);
    const at::Tensor dense =
        is_partial ? target.contiguous() : at::empty(target.sizes(), target.options());
    copies_.emplace_back(target, dense);
    return describe(dense, false);
  }

  void* workspace(const ascend::SweepTiling& tiling) {
    const at::TensorOptions floats = alive_.front().options().dtype(at::kFloat);
    return alive_.emplace_back(at::empty({tiling.cores, tiling.workspace_floats}, floats))
        .data_ptr();
  }

  // Launches, and then fills the outputs that are not contiguous.
  void run(const Launcher& launch, std::function<void(void* stream)> kernel) const {
    launch(std::move(kernel));
    for (const auto& [target, dense] : copies_) target.copy_(dense);
  }

 private:
  at::Tensor in_kernel_order(at::Tensor tensor) const {
    for (size_t i = 0; are_partitions_ && i < batch_.size(); ++i) tensor = tensor.movedim(-1, 0);
    return tensor;
  }

  ascend::BandedArray describe(const at::Tensor& dense, bool is_shared) {
    alive_.push_back(dense);
    const bool has_groups = are_partitions_ && !is_shared;
    return {reinterpret_cast<uint64_t>(dense.data_ptr()),
            has_groups ? dense.numel() / c10::multiply_integers(batch_) : 0, kernel_dtype(dense),
            is_shared && !are_partitions_};
  }

  const at::DimVector batch_;
  const bool are_partitions_;
  std::vector<at::Tensor> alive_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace tsa::npu
