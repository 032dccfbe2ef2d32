// Sums the products of a tile by rows, with one row per element of an instruction.
//
// The products are the leaves of a binary tree of sums, and a row is covered by at most two nodes
// of each level. All rows gather theirs at once, level by level, as far up as the longest needs.
// A node that a row takes lies within that row, so no NaN or rounding error crosses between rows.
#pragma once

#include "ascend_kernels/sparse/steps.h"

namespace tsa::ascend {

template <class Number>
class RowSums {
  using Numbers = LocalTensor<Number>;

 public:
  // Each scratch buffer has kTileEntries words.
  TSA_KERNEL_FN RowSums(const Words& row_scratch, const Words& node_scratch)
      : zeros_(reserve<Number>(kBlockWords + kTileEntries)),
        level_(zeros_[kBlockWords]),
        bounds_(row_scratch),
        offsets_(row_scratch[2 * kTileRows]),
        scratch_(node_scratch.ReinterpretCast<Number>()) {
    Lanes{kBlockWords}.clear(zeros_);
  }

  TSA_KERNEL_FN const Numbers& leaves() const { return level_; }

  TSA_KERNEL_FN int32_t longest(const Words& starts, const Words& ends, int32_t rows) const {
    const Lanes lanes{rows};
    lanes.sub(offsets_, starts, ends);
    return -lanes.take_least(offsets_);
  }

  // Adds the leaves in [starts[i], ends[i]) to sums[i].
  TSA_KERNEL_FN void add_to(const Numbers& sums, const Words& starts, const Words& ends,
                            int32_t rows, int32_t nodes, int32_t longest) const {
    // The two bounds of the rows lie side by side, so that most instructions cover both.
    const int32_t pitch = round_up(rows, kBlockWords);
    const Lanes lanes{rows}, both{pitch + rows};
    const Words first = bounds_, end = bounds_[pitch];
    both.clear(bounds_);
    lanes.copy(first, starts);
    lanes.copy(end, ends);

    for (; longest > 0; longest /= 2, nodes /= 2) {
      // A row with nothing left becomes [0, 0).
      lanes.sub(offsets_, end, first);
      lanes.clamp(offsets_, offsets_, 0, 1);
      lanes.mul(first, first, offsets_);
      lanes.mul(end, end, offsets_);

      // At an odd bound, the row's outermost node has its sibling outside the row, so it is added
      // at this level. An even bound gathers the zero that lies just before the level instead.
      both.shift_right(offsets_, bounds_, 1);
      both.mul(offsets_, offsets_, -2);
      both.add(offsets_, offsets_, bounds_);
      lanes.add(first, first, 1);
      both.mul(offsets_, offsets_, bounds_);
      both.mul(offsets_, offsets_, kWordBytes);
      both.gather(scratch_, zeros_, offsets_, kBlockWords - 1);
      lanes.add(sums, sums, scratch_);
      lanes.add(sums, sums, scratch_[pitch]);

      both.shift_right(bounds_, bounds_, 1);
      if (longest > 1) add_pairs(nodes);
    }
  }

  // Brings sums[index] to the start of a block, from where it can be stored.
  TSA_KERNEL_FN void extract(const Numbers& to, const Numbers& sums, int32_t index) const {
    Lanes{1}.gather(to, sums, zeros_.template ReinterpretCast<int32_t>(), index);
  }

 private:
  TSA_KERNEL_FN void add_pairs(int32_t nodes) const {
    constexpr uint8_t kEvenElements = 1, kOddElements = 2;
    const Numbers even = scratch_, odd = scratch_[kTileEntries / 2];
    const AscendC::GatherMaskParams repeats(1, divide_up(nodes, kVectorFloats), 8, 0);
    uint64_t kept;
    AscendC::GatherMask(even, level_, kEvenElements, false, 0, repeats, kept);
    AscendC::GatherMask(odd, level_, kOddElements, false, 0, repeats, kept);
    vector_barrier();
    Lanes{nodes / 2}.add(level_, even, odd);
  }

  const Numbers zeros_, level_;
  const Words bounds_, offsets_;
  const Numbers scratch_;
};

}  // namespace tsa::ascend
