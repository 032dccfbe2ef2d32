// A strided view of a matrix, and copies between any two.
#pragma once

#include "csrc/core/batch_layout.h"
#include "csrc/cpu/kernels/simd.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride;
  int64_t step = 0;  // to the next matrix of a batch

  TSA_KERNEL_FN T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  TSA_KERNEL_FN Matrix from(int64_t row, int64_t column) const {
    return {&(*this)(row, column), row_stride, column_stride, step};
  }
  TSA_KERNEL_FN Matrix item(int64_t index) const {
    return {data + index * step, row_stride, column_stride, step};
  }
  Matrix transposed() const { return {data, column_stride, row_stride, step}; }
  Matrix upside_down(int64_t rows) const {
    return {&(*this)(rows - 1, 0), -row_stride, column_stride, step};
  }
  Matrix mirrored(int64_t columns) const { return transposed().upside_down(columns).transposed(); }
};

template <class T>
Matrix<T> matrix_of(const Strided& operand) {
  return {static_cast<T*>(operand.data), operand.row_stride, operand.column_stride,
          operand.lane_stride};
}

// One round of a transposition: in each group of `Group` vectors that lie `Step` apart, pairs
// become the two shuffles of `Pattern`.
template <int Group, int Step, class Pattern, class Vector, int... Lane>
TSA_KERNEL_FN void shuffle_round(Vector* block, std::integer_sequence<int, Lane...>) {
  constexpr int kWidth = sizeof...(Lane);
  Vector shuffled[kWidth];
  TSA_UNROLL
  for (int i = 0; i < kWidth; ++i) {
    const int member = i / Step % Group, first = i - member * Step;
    const int source = Step == 1 ? member / 2 : member % (Group / 2) * 2;
    const Vector a = block[first + source * Step],
                 b = block[first + (source + (Step == 1 ? Group / 2 : 1)) * Step];
    const bool is_second = Step == 1 ? member % 2 : member >= Group / 2;
    shuffled[i] = is_second ? pick_lanes<Pattern::source(1, Lane)...>(a, b)
                            : pick_lanes<Pattern::source(0, Lane)...>(a, b);
  }
  TSA_UNROLL
  for (int i = 0; i < kWidth; ++i) block[i] = shuffled[i];
}

// Transposes a square of `Width` vectors. It interleaves lanes within 16-byte parts and then
// rearranges whole parts, because those two kinds of shuffle are the cheap ones.
template <int Width, class T>
TSA_KERNEL_FN void transpose_registers(Pack<T, Width>* block) {
  static constexpr int kPart = std::min<int>(Width, 16 / sizeof(T)), kParts = Width / kPart;
  struct Zip {
    static constexpr int source(int half, int lane) {
      return lane / kPart * kPart + half * kPart / 2 + lane % kPart / 2 + lane % 2 * Width;
    }
  };
  struct Unzip {
    static constexpr int source(int odd, int lane) {
      return (lane / kPart * 2 + odd) * kPart + lane % kPart;
    }
  };
  constexpr auto kLanes = std::make_integer_sequence<int, Width>();
  if constexpr (kPart > 1) shuffle_round<kPart, 1, Zip>(block, kLanes);
  if constexpr (kPart > 2) shuffle_round<kPart, 1, Zip>(block, kLanes);
  if constexpr (kParts > 1) shuffle_round<kParts, kPart, Unzip>(block, kLanes);
  if constexpr (kParts > 2) shuffle_round<kParts, kPart, Unzip>(block, kLanes);
}

// `from` is dense along its columns and `to` along its rows. Blocks at the edges overlap.
template <int Width, class T>
void transpose_blocks(Matrix<T> from, Matrix<T> to, int64_t rows, int64_t columns, int64_t count) {
  if constexpr (Width > 1) {
    if (std::min(rows, columns) < Width)
      return transpose_blocks<Width / 2>(from, to, rows, columns, count);
  }
  using Lane = MovedAs<T>;
  for (; count > 0; --count, from.data += from.step, to.data += to.step) {
    for (int64_t next_column = 0; next_column < columns; next_column += Width) {
      for (int64_t next_row = 0; next_row < rows; next_row += Width) {
        const int64_t row = std::min(next_row, rows - Width),
                      column = std::min(next_column, columns - Width);
        T *source = from.data + row + column * from.column_stride,
          *target = to.data + row * to.row_stride + column;
        Pack<Lane, Width> block[Width];
        TSA_UNROLL
        for (int i = 0; i < Width; ++i)
          block[i] = load<Width>(reinterpret_cast<Lane*>(source + i * from.column_stride));
        transpose_registers<Width, Lane>(block);
        TSA_UNROLL
        for (int i = 0; i < Width; ++i) store(target + i * to.row_stride, block[i]);
      }
    }
  }
}

// Both are dense along their rows.
template <int Width, class T>
void copy_rows(Matrix<T> from, Matrix<T> to, int64_t rows, int64_t columns, int64_t count) {
  if constexpr (Width > 1) {
    if (columns < Width) return copy_rows<Width / 2>(from, to, rows, columns, count);
  }
  for (; count > 0; --count, from.data += from.step, to.data += to.step) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* source = from.data + row * from.row_stride;
      T* target = to.data + row * to.row_stride;
      // The empty asm keeps the compiler from calling memcpy for each short row.
      for (int64_t j = 0; j < columns - Width; j += Width) {
        store(target + j, load<Width>(source + j));
        asm volatile("");
      }
      store(target + columns - Width, load<Width>(source + columns - Width));
    }
  }
}

// Copies `count` matrices of a batch. Strides may be negative.
template <class T>
void copy_matrix(Matrix<T> from, Matrix<T> to, int64_t rows, int64_t columns, int64_t count = 1) {
  if (std::abs(to.column_stride) != 1 || (columns == 1 && std::abs(to.row_stride) == 1)) {
    from = from.transposed(), to = to.transposed(), std::swap(rows, columns);
  }
  if (to.column_stride == -1) from = from.mirrored(columns), to = to.mirrored(columns);
  if (from.row_stride == -1) from = from.upside_down(rows), to = to.upside_down(rows);

  if (to.column_stride == 1 && from.column_stride == 1) {
    copy_rows<kFullWidth<T>>(from, to, rows, columns, count);
  } else if (to.column_stride == 1 && from.row_stride == 1) {
    transpose_blocks<sizeof(T) <= 8 ? kFullWidth<T> : 1>(from, to, rows, columns, count);
  } else {
    for (; count > 0; --count, from.data += from.step, to.data += to.step) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) to(row, column) = from(row, column);
      }
    }
  }
}

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
