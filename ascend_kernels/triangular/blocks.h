// Finds a block of one matrix of a batch in GM, and copies it to and from UB.
#pragma once

#include "ascend_kernels/common/kernel.h"
#include "ascend_kernels/triangular/tiling.h"

namespace tsa::ascend {

// The rows of a block, or its columns if it is column-major.
struct Lines {
  GlobalTensor<float> first;
  int64_t pitch;
  int32_t count, length;
};

struct IndexRange {
  int64_t first;
  int32_t count;
};

// Up to `most` indices from `first` on, short of `end`.
TSA_KERNEL_FN IndexRange range_within(int64_t first, int32_t most, int64_t end) {
  return {first, static_cast<int32_t>(lesser<int64_t>(most, end - first))};
}

class MatrixBatch {
 public:
  TSA_KERNEL_FN MatrixBatch(GM_ADDR data, const BatchShape& batch, const MatrixLayout& layout)
      : batch_(batch), layout_(layout) {
    data_.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(data), layout.extent);
  }

  TSA_KERNEL_FN bool is_column_major() const { return layout_.column_major; }

  TSA_KERNEL_FN Lines block(int64_t matrix, IndexRange rows, IndexRange columns) const {
    const IndexRange across = is_column_major() ? columns : rows;
    const IndexRange along = is_column_major() ? rows : columns;
    int64_t offset = layout_.origin + across.first * layout_.pitch + along.first;
    for (int32_t axis = 0; axis < batch_.axes; ++axis) {
      const int64_t outer = axis + 1 < batch_.axes ? matrix / batch_.sizes[axis] : 0;
      offset += (matrix - outer * batch_.sizes[axis]) * layout_.batch_strides[axis];
      matrix = outer;
    }
    return {data_[offset], layout_.pitch, across.count, along.count};
  }

 private:
  GlobalTensor<float> data_;
  const BatchShape& batch_;
  const MatrixLayout& layout_;
};

enum class CopyTo { kUB, kGM };

// In UB, the lines are `ub_pitch` floats apart.
template <CopyTo Destination>
TSA_KERNEL_FN void copy_lines(const Lines& lines, const LocalTensor<float>& ub, int32_t ub_pitch) {
  // The instruction holds the gap between lines in GM as a 32-bit count of bytes, so lines that lie
  // further apart go one at a time.
  const int32_t at_once = lines.pitch < (1 << 30) ? lines.count : 1;
  const uint32_t gm_gap = at_once > 1 ? (lines.pitch - lines.length) * kWordBytes : 0;
  const uint32_t ub_gap = (ub_pitch - lines.length) / kBlockWords;
  constexpr bool kLoads = Destination == CopyTo::kUB;
  const AscendC::DataCopyExtParams params(at_once, lines.length * kWordBytes,
                                          kLoads ? gm_gap : ub_gap, kLoads ? ub_gap : gm_gap, 0);
  for (int32_t line = 0; line < lines.count; line += at_once) {
    if constexpr (kLoads) {
      AscendC::DataCopyPad(ub[line * ub_pitch], lines.first[line * lines.pitch], params,
                           AscendC::DataCopyPadExtParams<float>());
    } else {
      AscendC::DataCopyPad(lines.first[line * lines.pitch], ub[line * ub_pitch], params);
    }
  }
}

// Fills a table from its first line, each line being the one before plus `step`.
template <class T>
TSA_KERNEL_FN void extend_table(const LocalTensor<T>& table, int32_t lines, int32_t length,
                                int32_t step) {
  for (int32_t done = 1; done < lines; done *= 2) {
    AscendC::Adds(table[done * length], table, static_cast<T>(done * step),
                  lesser(done, lines - done) * length);
    vector_barrier();
  }
}

}  // namespace tsa::ascend
