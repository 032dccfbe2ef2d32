#include "csrc/simt/banded/layout.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/empty_strided.h>

namespace tsa::simt {
namespace {

int64_t broadcast_stride(const at::Tensor& tensor, int64_t axis) {
  return tensor.size(axis) == 1 ? 0 : tensor.stride(axis);
}

}  // namespace

SystemLayout::SystemLayout(const at::Tensor& full, int64_t batch_ndim)
    : batch_(full.sizes().slice(full.dim() - batch_ndim)),
      dtype_(at::toOpMathType(full.scalar_type())) {
  for (int64_t axis = -1; axis >= -batch_ndim; --axis) {
    if (full.size(axis) != 1) lanes_.push_back(axis);
  }
  std::ranges::stable_sort(lanes_, {}, [&](int64_t axis) { return full.stride(axis); });
}

SystemLayout::SystemLayout(const at::Tensor& full, int64_t batch_ndim, at::TensorList bands,
                           std::initializer_list<const at::Tensor*> others)
    : SystemLayout(full, batch_ndim) {
  const auto fits = [&](const at::Tensor& tensor) {
    return !tensor.defined() || common_stride(tensor, lanes_);
  };
  while (!std::ranges::all_of(bands, fits) ||
         !std::ranges::all_of(others, [&](const at::Tensor* other) { return fits(*other); })) {
    groups_.insert(groups_.begin(), lanes_.pop_back_val());
  }
}

SystemLayout::SystemLayout(const at::Tensor& full, const at::Tensor& kept)
    : SystemLayout(full, full.dim() - 1) {
  for (const int64_t axis : std::exchange(lanes_, {}))
    (kept.size(axis) == 1 ? lanes_ : groups_).push_back(axis);
}

int64_t SystemLayout::size_of(const Axes& axes) const {
  int64_t size = 1;
  for (const int64_t axis : axes) size *= batch_.end()[axis];
  return size;
}

Systems SystemLayout::systems(int64_t m, int64_t lower) const {
  return {m, size_of(groups_), size_of(lanes_), static_cast<int32_t>(lower), kernel_dtype(dtype_)};
}

// The stride with which the tensor walks these axes as one, if it does.
std::optional<int64_t> SystemLayout::common_stride(const at::Tensor& tensor,
                                                   const Axes& axes) const {
  const int64_t first = axes.empty() ? 0 : broadcast_stride(tensor, axes[0]);
  int64_t expected = first;
  for (const int64_t axis : axes) {
    if (broadcast_stride(tensor, axis) != expected) return std::nullopt;
    expected *= batch_.end()[axis];
  }
  return first;
}

bool SystemLayout::is_usable(const at::Tensor& tensor, Access access) const {
  // A copy costs one more read and write of each number. That does not pay for a small tensor,
  // which stays in the cache in whatever order it is read.
  constexpr int64_t kMostSpacing = 4, kFewLanes = 8, kLeastWorthCopying = 1 << 15;
  const auto lane_stride = common_stride(tensor, lanes_);
  const auto group_stride = common_stride(tensor, groups_);
  if (tensor.scalar_type() != dtype_ || !lane_stride || !group_stride) return false;
  if (access == Access::kAnyOrder || count() < kFewLanes || tensor.numel() < kLeastWorthCopying)
    return true;
  const int64_t lanes = size_of(lanes_);
  return *lane_stride <= kMostSpacing &&
         (lanes >= kFewLanes || *group_stride <= kMostSpacing * lanes);
}

// Allocates a tensor in the compute type with the lanes innermost. If all lanes or all groups share
// their numbers, those axes get size 1.
at::Tensor SystemLayout::dense_like(const at::Tensor& tensor) const {
  at::DimVector sizes(tensor.sizes()), strides(tensor.dim(), 1);
  int64_t stride = 1;
  const auto place = [&](int64_t axis, int64_t size) {
    sizes.end()[axis] = size;
    strides.end()[axis] = std::exchange(stride, stride * size);
  };
  for (const Axes* axes : {&lanes_, &groups_}) {
    const bool is_shared = common_stride(tensor, *axes) == 0;
    for (const int64_t axis : *axes) place(axis, is_shared ? 1 : batch_.end()[axis]);
  }
  for (int64_t axis = -1 - std::ssize(batch_); axis >= -tensor.dim(); --axis)
    place(axis, tensor.size(axis));
  return at::empty_strided(sizes, strides, tensor.options().dtype(dtype_));
}

Array SystemLayout::describe(const at::Tensor& tensor) const {
  const int64_t row_axis = tensor.dim() - 1 - batch_.size();
  return {address_of(tensor), row_axis > 0 ? tensor.stride(0) : 0, tensor.stride(row_axis),
          common_stride(tensor, groups_).value(), common_stride(tensor, lanes_).value()};
}

Array SystemLayout::input(const at::Tensor& tensor, Access access) {
  if (!tensor.defined()) return {};
  at::Tensor source = addressable(tensor);
  if (!is_usable(source, access)) {
    const at::Tensor dense = dense_like(source);
    for (int64_t axis = 0; axis < source.dim(); ++axis) {
      if (source.size(axis) > dense.size(axis)) source = source.narrow(axis, 0, 1);
    }
    source = dense.copy_(source);
  }
  return describe(alive_.emplace_back(std::move(source)));
}

void SystemLayout::inputs(at::TensorList tensors, Array* arrays, Access access) {
  std::ranges::transform(tensors, arrays,
                         [&](const at::Tensor& tensor) { return input(tensor, access); });
}

at::Tensor SystemLayout::target(const at::Tensor& tensor, Access access, bool is_partial) {
  if (is_usable(tensor, access)) return tensor;
  const at::Tensor dense = dense_like(tensor);
  if (is_partial) dense.copy_(tensor);
  return copies_.emplace_back(tensor, dense).second;
}

void SystemLayout::finish() const {
  for (const auto& [tensor, dense] : copies_) tensor.copy_(dense);
}

}  // namespace tsa::simt
