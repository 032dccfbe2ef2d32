#include "csrc/core/batch_layout.h"

#include <ATen/core/Tensor.h>

namespace tsa {

BatchLayout::BatchLayout(Items items, c10::ArrayRef<const at::Tensor*> operands) {
  const at::Tensor& full = *operands.back();
  const bool are_matrices = items == Items::kMatrices;
  const int64_t row_axis = are_matrices ? -2 : 0;
  m = full.size(row_axis);
  dtype = full.scalar_type();

  at::DimVector innermost_first;
  for (int64_t axis = are_matrices ? 0 : 1; axis < full.dim() + row_axis; ++axis) {
    if (full.size(axis) != 1) innermost_first.push_back(axis);
  }
  std::ranges::sort(innermost_first, {}, [&](int64_t axis) { return full.stride(axis); });

  // Merge neighbouring batch axes if every operand can walk both with a single stride.
  for (const int64_t index : innermost_first) {
    Axis axis{full.size(index), {}};
    for (const at::Tensor* operand : operands) {
      const int64_t own = index - (full.dim() - operand->dim());
      axis.strides.push_back(own < 0 || operand->size(own) == 1 ? 0 : operand->stride(own));
    }
    Axis* inner = group_axes_.empty() ? nullptr : &group_axes_.back();
    if (inner && std::ranges::equal(inner->strides, axis.strides, [&](int64_t in, int64_t out) {
          return in * inner->size == out;
        })) {
      inner->size *= axis.size;
    } else {
      group_axes_.push_back(std::move(axis));
    }
  }

  // Lanes run along the innermost axis that fills a vector, or else along the longest.
  constexpr int64_t kFullVector = 16;
  const auto lane_axis = std::ranges::max_element(
      group_axes_, {}, [&](const Axis& axis) { return std::min(axis.size, kFullVector); });
  const bool is_batched = lane_axis != group_axes_.end();
  for (size_t i = 0; i < operands.size(); ++i) {
    operands_.push_back({const_cast<void*>(operands[i]->const_data_ptr()),
                         operands[i]->scalar_type(), operands[i]->stride(row_axis),
                         are_matrices ? operands[i]->stride(-1) : 0,
                         is_batched ? lane_axis->strides[i] : 0});
  }
  if (is_batched) {
    lanes = lane_axis->size;
    group_axes_.erase(lane_axis);
  }
  for (const Axis& axis : group_axes_) groups *= axis.size;
}

Strided BatchLayout::at(size_t index, int64_t group, int64_t lane) const {
  const Strided& operand = operands_[index];
  int64_t offset = lane * operand.lane_stride;
  for (const Axis& axis : group_axes_) {
    offset += group % axis.size * axis.strides[index];
    group /= axis.size;
  }
  return operand.moved(offset);
}

}  // namespace tsa
