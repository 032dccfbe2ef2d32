// Turns any number of strided, broadcast batch axes into the two that a kernel walks: `groups`
// groups, each of `lanes` evenly spaced items. An item is one system or one matrix.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/DimVector.h>

namespace at {
class Tensor;
}

namespace tsa {

// One operand within one group. Strides count elements.
struct Strided {
  void* data;
  at::ScalarType dtype;
  int64_t row_stride, column_stride, lane_stride;

  Strided moved(int64_t elements) const {
    Strided result = *this;
    result.data =
        static_cast<char*>(data) + elements * static_cast<int64_t>(c10::elementSize(dtype));
    return result;
  }
};

class BatchLayout {
 public:
  enum class Items {
    kSystems,   // [m, *batch], all with equally many axes
    kMatrices,  // [*batch, rows, columns]
  };

  // The last operand has the full shape, and its memory order decides the order of the batch axes.
  BatchLayout(Items items, c10::ArrayRef<const at::Tensor*> operands);

  // The items of `group` from `lane` on, in operand `index`.
  Strided at(size_t index, int64_t group, int64_t lane) const;

  size_t operands() const { return operands_.size(); }

  int64_t m, lanes = 1, groups = 1;  // m counts the rows of the last operand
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

}  // namespace tsa
