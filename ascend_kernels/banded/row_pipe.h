// Streams rows between device memory and tiles, through the UB that the lanes have left free.
// While one chunk of rows is computed, the next is loading and the one before is being stored.
//
//   pipe.read(a); pipe.read(b); pipe.write(c);
//   for (pipe.start(0, m); pipe.next();) lanes.add(pipe.output(0), pipe.input(0), pipe.input(1));
#pragma once

#include "ascend_kernels/banded/memory.h"
#include "ascend_kernels/banded/tile_lanes.h"

namespace tsa::ascend {

// The rows of an array in GM. Step t of a pass uses row t + shift, if that lies in [first_row,
// end_row).
struct Rows {
  uint64_t address;
  int64_t pitch, word_pitch;  // in bytes
  int64_t first_row, end_row, shift;
  int32_t words;  // numbers per system in a row; each takes a tile
  Dtype dtype;    // float, if there are several words
  bool is_shared;

  TSA_KERNEL_FN Rows shifted(int64_t by) const {
    Rows rows = *this;
    rows.shift += by;
    return rows;
  }
  // Leaves out the rows of a band whose entry lies outside the matrix.
  TSA_KERNEL_FN Rows within_matrix(int64_t offset) const {
    Rows rows = *this;
    (offset < 0 ? rows.first_row : rows.end_row) -= offset;
    return rows;
  }
  TSA_KERNEL_FN Rows with_words(int32_t first, int32_t count) const {
    Rows rows = *this;
    rows.address += first * word_pitch;
    rows.words = count;
    return rows;
  }
  TSA_KERNEL_FN bool has(int64_t step) const {
    return step + shift >= first_row && step + shift < end_row;
  }
};

// A tile's part of an array. If it has several words, each is a plane of `rows` rows.
TSA_KERNEL_FN Rows rows_of(const BandedArray& array, int64_t rows, const BatchTiles& tile) {
  const int64_t pitch = (array.is_shared ? 1 : tile.batch()) * size_of(array.dtype);
  const uint64_t address = address_in(array, tile.group(), array.is_shared ? 0 : tile.first());
  return {address, pitch, rows * pitch, 0, rows, 0, 1, array.dtype, array.is_shared};
}

// Hands out this core's workspace, for one tile.
class Workspace {
 public:
  TSA_KERNEL_FN Workspace(GM_ADDR all, const SweepTiling& tiling, const TileLanes& lanes)
      : free_(reinterpret_cast<uint64_t>(all) +
              AscendC::GetBlockIdx() * tiling.workspace_floats * sizeof(float)),
        word_pitch_(lanes.systems() * sizeof(float)) {}

  TSA_KERNEL_FN Rows take(int64_t rows, int32_t words) {
    const Rows taken{free_, words * word_pitch_, word_pitch_, 0, rows, 0, words, Dtype::kFloat};
    free_ += rows * taken.pitch;
    return taken;
  }

 private:
  uint64_t free_;
  int64_t word_pitch_;
};

class RowPipe {
  using Tile = TileLanes::Value;

 public:
  TSA_KERNEL_FN explicit RowPipe(TileLanes& lanes) : lanes_(lanes) {}

  // Returns the index of the input.
  TSA_KERNEL_FN int read(const Rows& rows) {
    inputs_[input_count_] = place(rows);
    return input_count_++;
  }
  TSA_KERNEL_FN void write(const Rows& rows) { outputs_[output_count_++] = place(rows); }

  // A pass over the steps in [begin, end).
  TSA_KERNEL_FN void start(int64_t begin, int64_t end, bool descending = false) {
    begin_ = begin;
    end_ = end;
    descending_ = descending;
    done_ = 0;
    chunk_steps_ = (lanes_.free_tiles() - narrow_words_) / (2 * words_);
    load(chunk_at(0));
  }

  TSA_KERNEL_FN bool next() {
    const bool is_over = done_ == end_ - begin_;
    if (done_ > 0) round_outputs();
    if (is_over || done_ % chunk_steps_ == 0) turn(is_over);
    if (is_over) {
      // The next pass may read what this one wrote, and lays out UB anew.
      synchronize<HardEvent::MTE3_MTE2>();
      synchronize<HardEvent::MTE3_V>();
      input_count_ = output_count_ = words_ = narrow_words_ = 0;
      return false;
    }
    step_ = descending_ ? end_ - 1 - done_ : begin_ + done_;
    ++done_;
    prepare_inputs();
    return true;
  }

  TSA_KERNEL_FN int64_t step() const { return step_; }

  // The current step's row of an input, or zeros if that row is out of range.
  TSA_KERNEL_FN Tile input(int index, int word = 0) const {
    return inputs_[index].rows.has(step_) ? floats(inputs_[index], word) : lanes_.zeros();
  }

  // Where to put the current step's row of an output. It is not stored if that row is out of range.
  TSA_KERNEL_FN Tile output(int index, int word = 0) const { return floats(outputs_[index], word); }

 private:
  struct Stream {
    Rows rows;
    int32_t first_word;  // where its words start, among those of all streams
    int32_t wide_tile;   // for 16-bit rows, the tile that holds the step as floats; else -1
  };

  struct Chunk {
    int64_t begin, end;
    int32_t half;  // of the double buffer
  };

  TSA_KERNEL_FN Stream place(const Rows& rows) {
    words_ += rows.words;
    return {rows, words_ - rows.words, rows.dtype == Dtype::kFloat ? -1 : narrow_words_++};
  }

  TSA_KERNEL_FN Chunk chunk_at(int64_t done) const {
    const int32_t half = done / chunk_steps_ % 2;
    if (descending_) return {greater(begin_, end_ - done - chunk_steps_), end_ - done, half};
    return {begin_ + done, lesser(end_, begin_ + done + chunk_steps_), half};
  }

  TSA_KERNEL_FN Tile tile(int32_t index) const {
    return lanes_.first_free() + index * lanes_.count();
  }

  TSA_KERNEL_FN Tile raw(const Stream& stream, const Chunk& chunk, int64_t step, int word) const {
    return tile(narrow_words_ + (chunk.half * words_ + stream.first_word) * chunk_steps_ +
                (step - chunk.begin) * stream.rows.words + word);
  }

  TSA_KERNEL_FN Tile floats(const Stream& stream, int word) const {
    return stream.wide_tile < 0 ? raw(stream, chunk_, step_, word) : tile(stream.wide_tile);
  }

  // Moves on by one chunk: starts to load the one after it and to store the one just computed. The
  // vector unit waits only for copies started a whole chunk ago, which have usually finished.
  TSA_KERNEL_FN void turn(bool is_over) {
    synchronize<HardEvent::MTE2_V>();
    synchronize<HardEvent::MTE3_V>();
    synchronize<HardEvent::V_MTE2>();
    if (done_ + chunk_steps_ < end_ - begin_ && !is_over) load(chunk_at(done_ + chunk_steps_));
    synchronize<HardEvent::V_MTE3>();
    for (int i = 0; done_ > 0 && i < output_count_; ++i) copy</*Load=*/false>(outputs_[i], chunk_);
    chunk_ = chunk_at(done_);
  }

  TSA_KERNEL_FN void load(const Chunk& chunk) {
    for (int i = 0; i < input_count_; ++i) copy</*Load=*/true>(inputs_[i], chunk);
  }

  template <bool Load>
  TSA_KERNEL_FN void copy(const Stream& stream, const Chunk& chunk) {
    const Rows& rows = stream.rows;
    const int64_t first = greater(chunk.begin + rows.shift, rows.first_row);
    const int64_t count = lesser(chunk.end + rows.shift, rows.end_row) - first;
    const int64_t length = (rows.is_shared ? 1 : lanes_.systems()) * size_of(rows.dtype);
    // Words that follow each other in memory go in one copy, and planes in one each.
    const int32_t copies = rows.pitch == rows.words * rows.word_pitch ? 1 : rows.words;
    const int32_t together = rows.words / copies;
    for (int word = 0; count > 0 && word < copies; ++word) {
      copy_lines<Load>(lanes_.at(raw(stream, chunk, first - rows.shift, word)),
                       copies * lanes_.count() * sizeof(float),
                       rows.address + first * rows.pitch + word * rows.word_pitch,
                       rows.pitch / together, count * together, length);
    }
  }

  TSA_KERNEL_FN void prepare_inputs() {
    for (int i = 0; i < input_count_; ++i) {
      const Stream& stream = inputs_[i];
      if (!stream.rows.has(step_)) continue;
      if (stream.wide_tile >= 0) {
        to_floats(lanes_.at(floats(stream, 0)), lanes_.at(raw(stream, chunk_, step_, 0)),
                  stream.rows.dtype, lanes_.count());
      }
      for (int word = 0; stream.rows.is_shared && word < stream.rows.words; ++word)
        lanes_.spread(floats(stream, word));
    }
  }

  TSA_KERNEL_FN void round_outputs() {
    for (int i = 0; i < output_count_; ++i) {
      const Stream& stream = outputs_[i];
      if (stream.wide_tile < 0) continue;
      from_floats(lanes_.at(raw(stream, chunk_, step_, 0)), lanes_.at(floats(stream, 0)),
                  stream.rows.dtype, lanes_.count());
    }
  }

  TileLanes& lanes_;
  Stream inputs_[2 * kMaxBands + 1], outputs_[3];
  int32_t input_count_ = 0, output_count_ = 0, words_ = 0, narrow_words_ = 0, chunk_steps_;
  int64_t begin_, end_, done_, step_;
  Chunk chunk_;
  bool descending_;
};

}  // namespace tsa::ascend
