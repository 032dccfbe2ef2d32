// Reduces the broadcasting and the strides of banded operands to what a kernel walks: groups of
// `lanes` evenly spaced systems of `m` rows.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/DimVector.h>

namespace at {
class Tensor;
}

namespace tsa::banded {

// One operand within one group. Strides count elements.
struct Strided {
  void* data;
  at::ScalarType dtype;
  int64_t row_stride, lane_stride;
};

class Layout {
 public:
  // The last operand has the full shape, and its memory order decides the order of the batch axes.
  explicit Layout(c10::ArrayRef<const at::Tensor*> operands);

  // The systems of `group` from `lane` on, in operand `index`.
  Strided at(size_t index, int64_t group, int64_t lane) const;

  int64_t m, lanes = 1, groups = 1;
  at::ScalarType dtype;

 private:
  static constexpr unsigned kUsualOperands = 8;

  struct Axis {
    int64_t size;
    c10::SmallVector<int64_t, kUsualOperands> strides;
  };

  c10::SmallVector<Strided, kUsualOperands> operands_;
  c10::SmallVector<Axis, 2> group_axes_;
};

}  // namespace tsa::banded
