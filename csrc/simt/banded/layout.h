// Turns the operands of one banded launch into the arrays of kernels/arguments.h.
#pragma once

#include "csrc/simt/banded/kernels/arguments.h"
#include "csrc/simt/launch.h"

namespace tsa::simt {

// Operands are [planes, rows, *batch] or [rows, *batch]. Kernels walk the batch axes as just two,
// groups and lanes. An operand is copied only if it has a half type, if two strides cannot describe
// its batch axes, or if adjacent lanes lie far apart.
class SystemLayout {
 public:
  // kByLanes copies an operand whose adjacent lanes lie far apart, and kAnyOrder does not. That
  // suits operands that are seldom touched, and kernels whose threads follow the memory order.
  enum class Access { kByLanes, kAnyOrder };

  // `full` has the whole batch, and its memory order decides the order of the axes.
  SystemLayout(const at::Tensor& full, int64_t batch_ndim, at::TensorList bands,
               std::initializer_list<const at::Tensor*> others);

  // For a sum over the axes along which `kept` has size 1. Those become the lanes.
  SystemLayout(const at::Tensor& full, const at::Tensor& kept);

  Systems systems(int64_t m, int64_t lower) const;
  int64_t count() const { return size_of(lanes_) * size_of(groups_); }

  // An undefined tensor is an absent array.
  Array input(const at::Tensor& tensor, Access access = Access::kByLanes);
  void inputs(at::TensorList tensors, Array* arrays, Access access = Access::kByLanes);

  // What a kernel writes for `tensor`: itself, or a dense tensor that `finish` copies to it. With
  // `is_partial`, what the kernel does not write keeps its value.
  at::Tensor target(const at::Tensor& tensor, Access access = Access::kByLanes,
                    bool is_partial = false);
  Array describe(const at::Tensor& tensor) const;
  Array output(const at::Tensor& tensor, Access access = Access::kByLanes,
               bool is_partial = false) {
    return describe(target(tensor, access, is_partial));
  }
  void finish() const;

 private:
  // Innermost first, counted from the end, and without those of size 1.
  using Axes = at::DimVector;

  SystemLayout(const at::Tensor& full, int64_t batch_ndim);

  int64_t size_of(const Axes& axes) const;
  std::optional<int64_t> common_stride(const at::Tensor& tensor, const Axes& axes) const;
  bool is_usable(const at::Tensor& tensor, Access access) const;
  at::Tensor dense_like(const at::Tensor& tensor) const;

  const at::DimVector batch_;
  const at::ScalarType dtype_;
  Axes lanes_, groups_;
  c10::SmallVector<at::Tensor, 8> alive_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace tsa::simt
