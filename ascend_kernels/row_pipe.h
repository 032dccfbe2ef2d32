// Streams rows of a tile of systems between device memory and UB, several rows to a copy. While a
// chunk of rows is computed, the next is loading and the one before is being stored.
//
//   pipe.read(a); pipe.read(b); pipe.write(c);
//   for (pipe.start(0, m); pipe.next();) lanes.add(pipe.output(0), pipe.input(0), pipe.input(1));
#pragma once

#include "ascend_kernels/tile_lanes.h"

namespace tsa::ascend {

// Step t of a pass uses row t + shift, if that lies in [first_row, end_row).
struct Rows {
  __gm__ uint8_t* data;
  int64_t pitch;    // in elements
  int32_t words;    // tiles to a row
  bool is_operand;  // has the operands' dtype and no padding; otherwise padded floats
  int64_t first_row, end_row, shift;

  TSA_KERNEL_FN Rows shifted(int64_t by) const {
    return {data, pitch, words, is_operand, first_row, end_row, shift + by};
  }
  // Leaves out the rows of a band whose entry lies outside the matrix.
  TSA_KERNEL_FN Rows within_matrix(int64_t offset) const {
    return {data,
            pitch,
            words,
            is_operand,
            greater(first_row, first_row - offset),
            lesser(end_row, end_row - offset),
            shift};
  }
  TSA_KERNEL_FN bool has(int64_t step) const {
    return step + shift >= first_row && step + shift < end_row;
  }
};

template <class T>
TSA_KERNEL_FN Rows operand_rows(__gm__ uint8_t* data, int64_t m, int64_t batch, int64_t first) {
  return {data + first * sizeof(T), batch, 1, true, 0, m, 0};
}

// T is the operands' dtype. Tiles are always float.
template <class T>
class RowPipe {
  static constexpr int kMaxInputs = 11, kMaxOutputs = 5;
  static constexpr int kMaxOperandInputs = 6;  // and they come first
  static constexpr bool kIsNarrow = !std::is_same<T, float>::value;
  using Tile = LocalTensor<float>;

 public:
  TSA_KERNEL_FN explicit RowPipe(TileLanes& lanes) : lanes_(lanes) {}

  TSA_KERNEL_FN void init(AscendC::TPipe& pipe, int32_t queue_tiles, int32_t max_lanes) {
    queue_floats_ = queue_tiles * max_lanes;
    pipe.InitBuffer(in_queue_, 2, queue_floats_ * sizeof(float));
    pipe.InitBuffer(out_queue_, 2, queue_floats_ * sizeof(float));
    lanes_.allocate(widened_);
    lanes_.allocate(unrounded_);
  }

  TSA_KERNEL_FN void read(const Rows& rows) { inputs_[input_count_++] = place(rows, input_words_); }
  TSA_KERNEL_FN void write(const Rows& rows) {
    outputs_[output_count_++] = place(rows, output_words_);
  }

  // A pass over the steps in [begin, end).
  TSA_KERNEL_FN void start(int64_t begin, int64_t end, bool descending = false) {
    constexpr int32_t kMaxCopyRows = 4095;
    begin_ = begin;
    end_ = end;
    descending_ = descending;
    done_ = 0;
    chunk_steps_ = lesser(queue_floats_ / (greater(input_words_, output_words_) * lanes_.count()),
                          kMaxCopyRows);
    load(chunk_at(0));
  }

  TSA_KERNEL_FN bool next() {
    const bool is_over = done_ == end_ - begin_, is_between_chunks = done_ % chunk_steps_ == 0;
    if (done_ > 0) {
      round_outputs();
      if (is_over || is_between_chunks) store();
    }
    if (is_over) {
      // The next pass may read what this one wrote.
      synchronize<HardEvent::MTE3_MTE2>();
      input_count_ = output_count_ = input_words_ = output_words_ = 0;
      return false;
    }
    if (is_between_chunks) {
      chunk_ = chunk_at(done_);
      if (done_ + chunk_steps_ < end_ - begin_) load(chunk_at(done_ + chunk_steps_));
      in_ = in_queue_.template DeQue<float>();
      out_ = out_queue_.template AllocTensor<float>();
    }
    step_ = descending_ ? end_ - 1 - done_ : begin_ + done_;
    ++done_;
    return true;
  }

  TSA_KERNEL_FN int64_t step() const { return step_; }

  // Zeros where the step has no row.
  TSA_KERNEL_FN Tile input(int index, int word = 0) {
    const Stream& stream = inputs_[index];
    if (!stream.rows.has(step_)) return lanes_.zeros();
    if constexpr (kIsNarrow) {
      if (stream.rows.is_operand) {
        AscendC::Cast(widened_[index], in_ub<T>(in_, stream, step_ - chunk_.begin),
                      AscendC::RoundMode::CAST_NONE, lanes_.count());
        vector_barrier();
        return widened_[index];
      }
    }
    return in_ub<float>(in_, stream, step_ - chunk_.begin)[word * lanes_.count()];
  }

  // Dropped where the step has no row.
  TSA_KERNEL_FN Tile output(int index, int word = 0) {
    const Stream& stream = outputs_[index];
    if (kIsNarrow && stream.rows.is_operand) return unrounded_[index];
    return in_ub<float>(out_, stream, step_ - chunk_.begin)[word * lanes_.count()];
  }

 private:
  struct Stream {
    Rows rows;
    int32_t first_word;  // of those that a step has in its queue
  };

  struct Chunk {
    int64_t begin, end;
  };

  static TSA_KERNEL_FN Stream place(const Rows& rows, int32_t& words) {
    words += rows.words;
    return {rows, words - rows.words};
  }

  TSA_KERNEL_FN Chunk chunk_at(int64_t done) const {
    if (descending_) return {greater(begin_, end_ - done - chunk_steps_), end_ - done};
    return {begin_ + done, lesser(end_, begin_ + done + chunk_steps_)};
  }

  template <class U>
  TSA_KERNEL_FN LocalTensor<U> in_ub(const Tile& buffer, const Stream& stream, int64_t row) const {
    const Tile rows = buffer[stream.first_word * chunk_steps_ * lanes_.count()];
    return rows.ReinterpretCast<U>()[row * stream.rows.words * lanes_.count()];
  }

  template <bool Load, class U>
  TSA_KERNEL_FN void copy_as(const Tile& buffer, const Stream& stream, const Chunk& chunk) {
    const Rows& rows = stream.rows;
    const int64_t first = greater(chunk.begin + rows.shift, rows.first_row);
    const int64_t end = lesser(chunk.end + rows.shift, rows.end_row);
    const int32_t padded = rows.words * lanes_.count();
    const int32_t width = rows.is_operand ? lanes_.systems() : padded;
    const int64_t gm_gap = (rows.pitch - width) * sizeof(U);
    const uint32_t ub_gap = (padded - width) * sizeof(U) / 32;
    // A gap has 32 bits, so rows further apart go one by one.
    const int64_t at_once = gm_gap >> 32 ? 1 : end - first;

    for (int64_t row = first; row < end; row += at_once) {
      GlobalTensor<U> gm;
      gm.SetGlobalBuffer(reinterpret_cast<__gm__ U*>(rows.data) + row * rows.pitch,
                         (at_once - 1) * rows.pitch + width);
      const LocalTensor<U> ub = in_ub<U>(buffer, stream, row - rows.shift - chunk.begin);
      AscendC::DataCopyExtParams params;
      params.blockCount = at_once;
      params.blockLen = width * sizeof(U);
      params.srcStride = Load ? static_cast<uint32_t>(gm_gap) : ub_gap;
      params.dstStride = Load ? ub_gap : static_cast<uint32_t>(gm_gap);
      if constexpr (Load) {
        AscendC::DataCopyPad(ub, gm, params, AscendC::DataCopyPadExtParams<U>());
      } else {
        AscendC::DataCopyPad(gm, ub, params);
      }
    }
  }

  template <bool Load>
  TSA_KERNEL_FN void copy(const Tile& buffer, const Stream& stream, const Chunk& chunk) {
    if (stream.rows.is_operand) {
      copy_as<Load, T>(buffer, stream, chunk);
    } else {
      copy_as<Load, float>(buffer, stream, chunk);
    }
  }

  TSA_KERNEL_FN void load(const Chunk& chunk) {
    const Tile buffer = in_queue_.template AllocTensor<float>();
    for (int i = 0; i < input_count_; ++i) copy</*Load=*/true>(buffer, inputs_[i], chunk);
    in_queue_.EnQue(buffer);
  }

  TSA_KERNEL_FN void store() {
    in_queue_.FreeTensor(in_);
    out_queue_.EnQue(out_);
    out_ = out_queue_.template DeQue<float>();
    for (int i = 0; i < output_count_; ++i) copy</*Load=*/false>(out_, outputs_[i], chunk_);
    out_queue_.FreeTensor(out_);
  }

  TSA_KERNEL_FN void round_outputs() {
    if constexpr (kIsNarrow) {
      for (int i = 0; i < output_count_; ++i) {
        if (!outputs_[i].rows.is_operand) continue;
        AscendC::Cast(in_ub<T>(out_, outputs_[i], step_ - chunk_.begin), unrounded_[i],
                      AscendC::RoundMode::CAST_RINT, lanes_.count());
      }
      vector_barrier();
    }
  }

  TileLanes& lanes_;
  AscendC::TQue<TPosition::VECIN, 2> in_queue_;
  AscendC::TQue<TPosition::VECOUT, 1> out_queue_;
  Tile in_, out_, widened_[kMaxOperandInputs], unrounded_[kMaxOutputs];
  Stream inputs_[kMaxInputs], outputs_[kMaxOutputs];
  int32_t input_count_ = 0, output_count_ = 0, input_words_ = 0, output_words_ = 0;
  int32_t queue_floats_, chunk_steps_;
  int64_t begin_, end_, done_, step_;
  Chunk chunk_;
  bool descending_;
};

}  // namespace tsa::ascend
