// Gathers elements of a dense vector through a window of it in UB. Elements move as plain words.
//
// A vector that fits is loaded whole, and kept. Otherwise the window moves up through the indices,
// each time to the least one not yet served, and loads no further than the last that it can serve.
// Indices outside it read a zero at either end, so the passes can be added as integers.
// Indices that prove too scattered for that get a small copy each.
#pragma once

#include "ascend_kernels/sparse/steps.h"

namespace tsa::ascend {

class Window {
 public:
  // `data` is [vectors, size]. `capacity` is a multiple of 64 words.
  TSA_KERNEL_FN Window(GM_ADDR data, int64_t vectors, int32_t size, int32_t capacity)
      : data_(array_at<int32_t>(data, vectors * size)),
        size_(size),
        capacity_(capacity),
        words_(reserve<int32_t>(capacity + kBlockWords)) {}

  // out[i] = data[vector, indices[i]], for checked indices. `offsets` and `scratch` are
  // overwritten, and need `count` words each.
  TSA_KERNEL_FN void gather(const Words& out, int64_t vector, const Words& indices, int32_t count,
                            IndexBounds range, const Words& offsets, const Words& scratch) {
    if (size_ <= capacity_) range = {0, size_ - 1};
    gather_within(out, vector, indices, count, range, offsets, scratch);
  }

  // The same, but reading nothing outside `range`, since a solve may be writing the rest.
  TSA_KERNEL_FN void gather_within(const Words& out, int64_t vector, const Words& indices,
                                   int32_t count, IndexBounds range, const Words& offsets,
                                   const Words& scratch) {
    const Lanes lanes{count};
    const int32_t cost_of_copies = count * kCopyCost;
    for (int32_t pass = 0, first = range.least, spent = 0;; ++pass) {
      if (spent > cost_of_copies / 2 && range.largest - first > cost_of_copies) {
        return gather_one_by_one(out, vector, indices, count, offsets);
      }
      const bool is_last = range.largest - first < capacity_;
      int32_t last = range.largest, next = 0;
      if (!is_last) {
        const Words& is_within_reach = offsets;
        lanes.add(is_within_reach, indices, -(first + capacity_));
        lanes.sign_mask(is_within_reach, is_within_reach);
        lanes.mul(scratch, indices, is_within_reach);
        last = -lanes.take_least(scratch);
        lanes.mul(scratch, is_within_reach, -range.largest);
        lanes.max(scratch, scratch, indices);
        next = lanes.take_least(scratch);
      }

      const int32_t length = last - first + 1;
      load_between_zeros(vector, first, length);
      lanes.add(offsets, indices, 1 - first);
      if (pass > 0 || !is_last) lanes.clamp(offsets, offsets, 0, length + 1);
      lanes.mul(offsets, offsets, kWordBytes);
      lanes.gather(pass == 0 ? out : scratch, words_, offsets);
      if (pass > 0) lanes.add(out, out, scratch);
      if (is_last) return;
      first = next;
      spent += greater(length, kLeastPassCost);
    }
  }

  // The same for a packed tile, whose runs and offsets were found in advance.
  TSA_KERNEL_FN void gather_runs(const Words& out, int64_t vector, const Words& offsets,
                                 int32_t count, const GlobalTensor<int32_t>& runs) {
    synchronize<HardEvent::V_MTE2>();
    for (int32_t run = 0, filled = 0; run < kTileRuns; ++run) {
      const int32_t length = runs.GetValue(2 * run + 1);
      if (length == 0) break;
      load(words_[filled], data_[vector * size_ + runs.GetValue(2 * run)], length);
      filled += round_up(length, kBlockWords);
    }
    synchronize<HardEvent::MTE2_V>();
    whole_vector_ = -1;
    Lanes{count}.gather(out, words_, offsets);
  }

 private:
  // What it costs to copy one element, and the least that a pass costs, both as the number of words
  // that could be streamed in that time.
  static constexpr int32_t kCopyCost = 64, kLeastPassCost = 4096;

  TSA_KERNEL_FN void load_between_zeros(int64_t vector, int32_t first, int32_t length) {
    if (vector == whole_vector_) return;
    synchronize<HardEvent::V_MTE2>();
    AscendC::DataCopyPad(words_, data_[vector * size_ + first],
                         AscendC::DataCopyExtParams(1, length * kWordBytes, 0, 0, 0),
                         AscendC::DataCopyPadExtParams<int32_t>(true, 1, 1, 0));
    synchronize<HardEvent::MTE2_V>();
    whole_vector_ = length == size_ ? vector : -1;
  }

  // Copies each element on its own. A copy must start at a block, so each takes a whole block of
  // the window, and a gather then closes the gaps.
  TSA_KERNEL_FN void gather_one_by_one(const Words& out, int64_t vector, const Words& indices,
                                       int32_t count, const Words& offsets) {
    const int32_t most = lesser(capacity_ / kBlockWords, count);
    synchronize<HardEvent::V_S>();  // on the A2, CreateVecIndex begins with scalar writes
    AscendC::CreateVecIndex(offsets, 0, most);
    vector_barrier();
    Lanes{most}.mul(offsets, offsets, kBlockWords * kWordBytes);
    for (int32_t done = 0; done < count; done += most) {
      const Lanes lanes{lesser(most, count - done)};
      synchronize<HardEvent::V_MTE2>();
      for (int32_t i = 0; i < lanes.count; ++i) {
        load(words_[i * kBlockWords], data_[vector * size_ + indices.GetValue(done + i)], 1);
      }
      synchronize<HardEvent::MTE2_V>();
      lanes.gather(out[done], words_, offsets);
    }
  }

  const GlobalTensor<int32_t> data_;
  const int32_t size_, capacity_;
  const Words words_;
  int64_t whole_vector_ = -1;
};

}  // namespace tsa::ascend
