// Fetches the rows of a wide dense operand that a list of indices names: one copy for each, a batch
// at a time. While one batch is in use, the next is loading.
//
//   for (batches.start(...); batches.next();) use(batches.rows(), batches.count());
//
// UB: 2 x 24 KiB.
#pragma once

#include "ascend_kernels/sparse/steps.h"

namespace tsa::ascend {

constexpr int32_t kBatchWords = 6144;
constexpr int32_t kBatchRows = 248;  // whole blocks, within an instruction's 255 repeats

// The columns of a wide operand that are handled together.
struct Slab {
  static constexpr int32_t kMostLanes = kBatchWords / kBlockWords;

  TSA_KERNEL_FN Slab(int64_t first_column, int64_t width)
      : first(first_column),
        lanes(lesser<int64_t>(width - first_column, kMostLanes)),
        pitch(round_up(lanes, kBlockWords)) {}

  int64_t first;
  int32_t lanes, pitch;  // the pitch is that of rows in UB
};

// Leaves the sum of `count` rows in the first.
template <class T>
TSA_KERNEL_FN void fold_rows(const LocalTensor<T>& rows, int32_t count, int32_t pitch) {
  while (count > 1) {
    const int32_t half = divide_up(count, 2);
    Lanes{(count - half) * pitch}.add(rows, rows, rows[half * pitch]);
    count = half;
  }
}

template <class T>
class RowBatches {
 public:
  // `data` is [groups, size, width].
  TSA_KERNEL_FN RowBatches(GM_ADDR data, int64_t groups, int64_t size, int64_t width)
      : data_(array_at<T>(data, groups * size * width)), size_(size), width_(width) {
    GetTPipePtr()->InitBuffer(queue_, 2, kBatchWords * kWordBytes);
  }

  // The indices must have passed checked_range, whose wait also lets the scalar unit read them.
  TSA_KERNEL_FN void start(int64_t group, const Slab& slab, const Words& indices, int32_t total) {
    origin_ = group * size_ * width_ + slab.first;
    lanes_ = slab.lanes;
    pitch_ = slab.pitch;
    indices_ = indices;
    total_ = total;
    batch_ = lesser(kBatchWords / pitch_ / kBlockWords * kBlockWords, kBatchRows);
    first_ = -batch_;
    request(0);
  }

  TSA_KERNEL_FN bool next() {
    if (first_ >= 0) queue_.FreeTensor(rows_);
    first_ += batch_;
    if (first_ >= total_) return false;
    rows_ = queue_.DeQue<T>();
    request(first_ + batch_);
    return true;
  }

  TSA_KERNEL_FN int32_t first() const { return first_; }
  TSA_KERNEL_FN int32_t count() const { return lesser(batch_, total_ - first_); }
  TSA_KERNEL_FN const LocalTensor<T>& rows() const { return rows_; }

 private:
  TSA_KERNEL_FN void request(int32_t first) {
    if (first >= total_) return;
    const LocalTensor<T> rows = queue_.AllocTensor<T>();
    for (int32_t i = 0; i < lesser(batch_, total_ - first); ++i) {
      load(rows[i * pitch_], data_[origin_ + indices_.GetValue(first + i) * width_], lanes_);
    }
    queue_.EnQue(rows);
  }

  const GlobalTensor<T> data_;
  const int64_t size_, width_;
  InQueue queue_;
  LocalTensor<T> rows_;
  Words indices_;
  int64_t origin_;
  int32_t lanes_, pitch_, total_, batch_, first_;
};

}  // namespace tsa::ascend
