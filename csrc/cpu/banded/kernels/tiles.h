// Cuts a batch of banded systems into tiles, and presents an operand's tile as dense rows of the
// compute type, whatever its strides and dtype.
#pragma once

#include "csrc/core/batch_layout.h"
#include "csrc/cpu/kernels/convert.h"
#include "csrc/cpu/kernels/matrix.h"
#include "csrc/cpu/kernels/simd_lanes.h"
#include "csrc/cpu/memory.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

// Replaces std::min, which takes references and so leaves needless stores in the hottest loops.
TSA_KERNEL_FN int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// Neighbouring systems that one thread takes together.
template <int64_t Width>
struct Tile {
  int64_t group, first_lane, lanes;

  int64_t vectors() const { return at::divup(lanes, Width); }
  int64_t padded_lanes() const { return vectors() * Width; }
  // The first lane of a vector. If the lanes do not fill the last vector, it moves back to overlap
  // the one before, which is cheaper than masking.
  int64_t lane_of(int64_t vector) const {
    return lesser(vector * Width, lanes > Width ? lanes - Width : 0);
  }
};

// Each thread calls `make_worker(largest_tile)` once, and then that worker with each of its tiles.
// `work` is what a system costs, in rows of a pentadiagonal solve.
template <int64_t Width, class MakeWorker>
void for_each_tile(const BatchLayout& layout, int64_t max_vectors, int64_t work,
                   const MakeWorker& make_worker) {
  const int64_t vectors = at::divup(layout.lanes, Width);
  const int64_t threads = std::clamp<int64_t>(
      work * vectors * layout.groups / tuning::kRowVectorsPerThread, 1, at::get_num_threads());

  // Tiles are nearly equal in size, and their number is rounded up to a multiple of the threads.
  const int64_t multiple = threads / std::gcd(threads, layout.groups);
  const int64_t per_group =
      std::min(vectors, at::divup(at::divup(vectors, max_vectors), multiple) * multiple);
  const int64_t tiles = per_group * layout.groups;
  const Tile<Width> largest{0, 0, std::min(layout.lanes, at::divup(vectors, per_group) * Width)};

  parallel_for(0, tiles, at::divup(tiles, threads), [&](int64_t begin, int64_t end) {
    auto worker = make_worker(largest);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t part = index % per_group;
      const int64_t first = vectors * part / per_group * Width;
      const int64_t last = std::min(layout.lanes, vectors * (part + 1) / per_group * Width);
      if (index > begin) stop_if_interrupted();
      worker(Tile<Width>{index / per_group, first, last - first});
    }
  });
}

// Rows are used where they lie when they are dense vectors of Scalar. Otherwise they pass through
// a staging block, several at a time, so that each cache line is visited once.
template <class Scalar>
class TileRows {
 public:
  static constexpr int64_t kWidth = SimdLanes<Scalar>::kWidth;

  static bool is_dense(const Strided& operand) {
    return operand.lane_stride == 1 && operand.dtype == c10::CppTypeToScalarType<Scalar>::value;
  }

  void bind(const Strided& operand, int64_t m, const Tile<kWidth>& tile) {
    operand_ = operand;
    m_ = m;
    lanes_ = tile.lanes;
    pitch_ = tile.padded_lanes();
    block_ = -1;
    is_direct_ = is_dense(operand) && tile.lanes >= kWidth;
    staging_ = nullptr;
  }

  // The pointer is valid until a row of another block of kBlockRows rows is asked for.
  const Scalar* read(int64_t row) {
    if (is_direct_) return direct(row);
    if ((row & -kBlockRows) != block_) start_reading(row & -kBlockRows);
    return staged(row);
  }

  // Write all rows in one direction, then call flush().
  Scalar* write(int64_t row) {
    if (is_direct_) return direct(row);
    if ((row & -kBlockRows) != block_) start_writing(row & -kBlockRows);
    return staged(row);
  }

  void flush() {
    if (block_ >= 0) transfer</*Load=*/false>();
    block_ = -1;
  }

  // For prefetching: where a row will be, and the elements between rows that lie `rows` apart.
  const Scalar* place_of(int64_t row) const { return direct(is_direct_ ? row : 0); }
  int64_t distance(int64_t rows) const { return is_direct_ ? rows * operand_.row_stride : 0; }

 private:
  static constexpr int64_t kBlockRows = 16;

  Scalar* direct(int64_t row) const {
    return static_cast<Scalar*>(operand_.data) + row * operand_.row_stride;
  }
  Scalar* staged(int64_t row) const { return staging_ + (row & (kBlockRows - 1)) * pitch_; }

  // Inlined wherever a row is read or written, these two would double the time to compile.
  __attribute__((noinline)) void start_reading(int64_t block) {
    enter(block);
    transfer</*Load=*/true>();
  }
  __attribute__((noinline)) void start_writing(int64_t block) {
    flush();
    enter(block);
  }

  // Many operands are bound and never read, so the block is allocated only now.
  void enter(int64_t block) {
    block_ = block;
    if (staging_) return;
    staging_ = memory_.reserve(kBlockRows * pitch_);
    if (lanes_ < kWidth) std::fill_n(staging_, kBlockRows * pitch_, Scalar(0));
  }

  template <bool Load>
  __attribute__((noinline)) void transfer() {
    with_storage_type<Scalar>(operand_.dtype, [&]<class Stored>() { transfer_as<Load, Stored>(); });
  }

  template <bool Load, class Stored>
  void transfer_as() {
    const int64_t first = block_, rows = std::min(kBlockRows, m_ - first);
    const int64_t row_stride = operand_.row_stride, lane_stride = operand_.lane_stride;
    Stored* stored = static_cast<Stored*>(operand_.data) + first * row_stride;
    Scalar* block = staging_;

    if (Load && lane_stride == 0) {
      for (int64_t row = 0; row < rows; ++row) {
        std::fill_n(block + row * pitch_, pitch_, static_cast<Scalar>(stored[row * row_stride]));
      }
    } else if constexpr (std::is_same_v<Stored, Scalar>) {
      const Matrix<Scalar> outside{stored, row_stride, lane_stride}, inside{block, pitch_, 1};
      copy_matrix(Load ? outside : inside, Load ? inside : outside, rows, lanes_);
      // Here each system lies in its own stretch of memory, and the hardware prefetcher follows
      // only a few of those at once.
      for (int64_t lane = 0; row_stride == 1 && lane < lanes_; ++lane) {
        for (int64_t ahead = 0; ahead < kBlockRows; ahead += 64 / sizeof(Scalar)) {
          __builtin_prefetch(&outside(ahead + (Load ? 2 : -1) * kBlockRows, lane), !Load, 2);
        }
      }
    } else if (lane_stride == 1 && lanes_ >= kWidth) {
      for (int64_t row = 0; row < rows; ++row) {
        if constexpr (Load) {
          convert(stored + row * row_stride, block + row * pitch_, lanes_);
        } else {
          convert(block + row * pitch_, stored + row * row_stride, lanes_);
        }
      }
    } else {
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        for (int64_t row = 0; row < rows; ++row) {
          Stored& outside = stored[lane * lane_stride + row * row_stride];
          if constexpr (Load) {
            block[row * pitch_ + lane] = outside;
          } else {
            outside = block[row * pitch_ + lane];
          }
        }
      }
    }
  }

  Strided operand_;
  int64_t m_, lanes_, pitch_, block_;
  bool is_direct_;
  Scalar* staging_;
  Scratch<Scalar> memory_;
};

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
