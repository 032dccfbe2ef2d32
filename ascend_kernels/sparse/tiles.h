// Streams a core's tiles of a CSR matrix into UB, double-buffered, and checks each before use.
// Tiles go to the cores in turn, so that a costly region of the matrix is shared by all.
//
// UB: 2 x 32 KiB.
#pragma once

#include "ascend_kernels/sparse/steps.h"

namespace tsa::ascend {

struct Tile {
  int64_t group;
  int32_t index, first_row, first_entry, entries;
  int32_t rows;      // how many rows end in this tile
  int32_t segments;  // `rows`, plus 1 for the start of the next row if the matrix has one
  bool has_runs;
};

template <class Value>
class TileStream {
 public:
  // `values` and `runs` may be null. `scratch` has kTileEntries words, and `next` overwrites it.
  TSA_KERNEL_FN TileStream(GM_ADDR crow, GM_ADDR col, GM_ADDR bounds, GM_ADDR runs, GM_ADDR values,
                           const SparseShape& shape, const Words& scratch)
      : shape_(shape),
        crow_(array_at<int32_t>(crow, shape.rows + 1)),
        col_(array_at<int32_t>(col, shape.nnz)),
        bounds_(array_at<int32_t>(bounds, 2 * (shape.tiles + 1))),
        runs_(array_at<int32_t>(runs, 2 * kTileRuns * shape.tiles)),
        values_(array_at<Value>(values, shape.groups * shape.nnz)),
        is_packed_(runs != nullptr),
        has_values_(values != nullptr),
        scratch_(scratch),
        task_(AscendC::GetBlockIdx()) {
    GetTPipePtr()->InitBuffer(queue_, 2, 2 * kTileEntries * kWordBytes);
  }

  // Starts to load the tile after this one, if that has not been done. Loads run in order, so call
  // it after those that the present tile waits for.
  TSA_KERNEL_FN void prefetch() {
    if (is_loading_ || task_ >= shape_.groups * shape_.tiles) return;
    coming_ = locate(task_);
    const Words buffer = queue_.AllocTensor<int32_t>();
    load(buffer, col_[coming_.first_entry], coming_.entries);
    load(starts_in(buffer, coming_), crow_[coming_.first_row], coming_.segments);
    load(ends_in(buffer, coming_), crow_[coming_.first_row + 1], coming_.segments);
    if (has_values_) {
      load(values_in(buffer), values_[coming_.group * shape_.nnz + coming_.first_entry],
           coming_.entries);
    }
    queue_.EnQue(buffer);
    task_ += AscendC::GetBlockNum();
    is_loading_ = true;
  }

  TSA_KERNEL_FN bool next() {
    if (is_holding_) {
      synchronize<HardEvent::S_MTE2>();
      queue_.FreeTensor(buffer_);
    }
    prefetch();
    is_holding_ = is_loading_;
    if (!is_holding_) return false;
    is_loading_ = false;
    tile_ = coming_;
    buffer_ = queue_.DeQue<int32_t>();
    if (tile_.segments > 0) check_segments();
    if (tile_.entries > 0 && !tile_.has_runs) {
      columns_ = checked_range(col(), tile_.entries, shape_.columns, scratch_);
    }
    return true;
  }

  TSA_KERNEL_FN const Tile& tile() const { return tile_; }
  TSA_KERNEL_FN const Words& col() const { return buffer_; }
  TSA_KERNEL_FN IndexBounds columns() const { return columns_; }
  TSA_KERNEL_FN GlobalTensor<int32_t> runs() const { return runs_[2 * kTileRuns * tile_.index]; }

  // Where each segment starts and ends among the tile's entries.
  TSA_KERNEL_FN Words starts() const { return starts_in(buffer_, tile_); }
  TSA_KERNEL_FN Words ends() const { return ends_in(buffer_, tile_); }

  // Half types are widened into the scratch buffer.
  TSA_KERNEL_FN LocalTensor<NumberFor<Value>> values() const {
    if constexpr (sizeof(Value) == kWordBytes) {
      return values_in(buffer_);
    } else {
      const LocalTensor<float> widened = scratch_.ReinterpretCast<float>();
      AscendC::Cast(widened, values_in(buffer_), AscendC::RoundMode::CAST_NONE, tile_.entries);
      vector_barrier();
      return widened;
    }
  }

 private:
  static TSA_KERNEL_FN Words starts_in(const Words& buffer, const Tile& tile) {
    return buffer[round_up(tile.entries, kBlockWords)];
  }
  static TSA_KERNEL_FN Words ends_in(const Words& buffer, const Tile& tile) {
    return starts_in(buffer, tile)[round_up(tile.segments, kBlockWords)];
  }
  static TSA_KERNEL_FN LocalTensor<Value> values_in(const Words& buffer) {
    return buffer[kTileEntries].ReinterpretCast<Value>();
  }

  // The bounds come from a search of crow, which may be malformed, so they are checked here.
  TSA_KERNEL_FN Tile locate(int64_t task) const {
    const int32_t index = task % shape_.tiles;
    const int32_t row = bounds_.GetValue(2 * index), entry = bounds_.GetValue(2 * index + 1);
    const int32_t end_row = bounds_.GetValue(2 * index + 2);
    const int32_t end_entry = bounds_.GetValue(2 * index + 3);
    trap_unless(0 <= row && row <= end_row && end_row <= shape_.rows);
    trap_unless(0 <= entry && entry <= end_entry && end_entry <= shape_.nnz);
    const int32_t rows = end_row - row, entries = end_entry - entry;
    trap_unless(entries + int64_t{kRowWork} * rows <= kTileWork + kRowWork);
    const int32_t segments = end_row < shape_.rows ? rows + 1 : rows;
    trap_unless(segments > 0 || entries == 0);
    const bool has_runs = is_packed_ && runs_.GetValue(2 * kTileRuns * index + 1) != 0;
    return {task / shape_.tiles, index, row, entry, entries, rows, segments, has_runs};
  }

  TSA_KERNEL_FN void check_segments() {
    const Lanes lanes{tile_.segments};
    // Clamped, so that the lengths cannot overflow.
    lanes.clamp(starts(), starts(), -1, shape_.nnz + 1);
    lanes.clamp(ends(), ends(), -1, shape_.nnz + 1);
    lanes.sub(scratch_, ends(), starts());
    trap_unless(lanes.take_least(scratch_) >= 0);

    // The ends follow the starts, so one instruction covers both.
    const Lanes both{round_up(tile_.segments, kBlockWords) + tile_.segments};
    both.add(starts(), starts(), -tile_.first_entry);
    both.clamp(starts(), starts(), 0, tile_.entries);
  }

  const SparseShape shape_;
  const GlobalTensor<int32_t> crow_, col_, bounds_, runs_;
  const GlobalTensor<Value> values_;
  const bool is_packed_, has_values_;
  const Words scratch_;
  int64_t task_;
  InQueue queue_;
  Words buffer_;
  Tile tile_, coming_;
  IndexBounds columns_;
  bool is_loading_ = false, is_holding_ = false;
};

}  // namespace tsa::ascend
