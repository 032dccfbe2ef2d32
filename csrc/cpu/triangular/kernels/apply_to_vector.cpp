// A triangle times one vector, or solved with it. Each entry is read once, so SIMD vectors run
// along whichever axis of the triangle is dense, and half types are widened in registers.
#include <c10/util/TypeCast.h>

#include "csrc/cpu/kernels/convert.h"
#include "csrc/cpu/kernels/matrix.h"
#include "csrc/cpu/memory.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/triangular/kernels.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

struct Range {
  int64_t begin, end;
};

// A product computes y += T x. A solve works in place: x and y are one array, and y = T^-1 y.
template <class Stored>
class VectorProblem {
  using T = at::opmath_type<Stored>;
  static constexpr int kWidth = kFullWidth<T>, kTile = 8;

 public:
  VectorProblem(Matrix<Stored> a, int64_t m, const TriangularOptions& options, const T* x, T* y)
      : a_(a), m_(m), options_(options), is_by_rows_(a.column_stride == 1), x_(x), y_(y) {}

  void run() const {
    if (!options_.solve) {
      // The rows of a product are independent, so threads take equal areas of the triangle.
      const int64_t parts = std::clamp<int64_t>(m_ * m_ / 2 / tuning::kVectorEntriesPerThread, 1,
                                                at::get_num_threads());
      const auto start = [&](int64_t part) {
        return part == parts ? m_ : int64_t(m_ * std::sqrt(double(part) / parts)) & -kTile;
      };
      return parallel_for(0, parts, 1, [&](int64_t begin, int64_t end) {
        add_block({start(begin), start(end)}, {0, start(begin)});
        finish_diagonal({start(begin), start(end)});
      });
    }
    sweep(
        {0, m_}, tuning::kVectorSolveBlock, [&](Range block) { finish_diagonal(block); },
        [&](Range rows, Range columns) {
          const int64_t grain = 1 + tuning::kVectorEntriesPerThread / (columns.end - columns.begin);
          parallel_for(rows.begin, rows.end, grain,
                       [&](int64_t begin, int64_t end) { add_block({begin, end}, columns); });
        });
  }

 private:
  // Ranges count from the triangle's shortest row, so that upper and lower triangles share their
  // code. This gives a range's real indices.
  TSA_KERNEL_FN Range placed(Range range) const {
    return options_.upper ? Range{m_ - range.end, m_ - range.begin} : range;
  }

  // Goes along the diagonal, and takes the rest in blocks that are long on the dense axis.
  template <class Diagonal, class Rest>
  TSA_KERNEL_FN void sweep(Range all, int64_t step, const Diagonal& diagonal,
                           const Rest& rest) const {
    for (int64_t begin = all.begin; begin < all.end; begin += step) {
      const Range block{begin, std::min(begin + step, all.end)};
      if (is_by_rows_ && begin > all.begin) rest(block, Range{all.begin, begin});
      diagonal(block);
      if (!is_by_rows_ && block.end < all.end) rest(Range{block.end, all.end}, block);
    }
  }

  void finish_diagonal(Range all) const {
    sweep(
        all, kTile,
        [&](Range tile) {
          if (tile.end - tile.begin == kTile) return finish_tile<kTile>(tile.begin);
          sweep(
              tile, 1, [&](Range one) { finish_tile<1>(one.begin); },
              [&](Range rows, Range columns) { add_block(rows, columns); });
        },
        [&](Range rows, Range columns) { add_block(rows, columns); });
  }

  template <int Size>
  void finish_tile(int64_t first) const {
    const int64_t start = placed({first, first + 1}).begin, step = options_.upper ? -1 : 1;
    const Matrix<Stored> a{&a_(start, start), step * a_.row_stride, step * a_.column_stride};
    const bool solve = options_.solve, unit = options_.unit;
    T y[Size];
    TSA_UNROLL
    for (int i = 0; i < Size; ++i) y[i] = y_[start + step * i];
    TSA_UNROLL
    for (int j = 0; j < Size; ++j) {
      T x = solve ? y[j] : x_[start + step * j];
      const T diagonal = unit ? x : solve ? x / T(a(j, j)) : x * T(a(j, j));
      y_[start + step * j] = solve ? diagonal : y[j] + diagonal;
      if (solve) x = -diagonal;
      TSA_UNROLL
      for (int i = j + 1; i < Size; ++i) y[i] += T(a(i, j)) * x;
    }
  }

  // y[rows] += a[rows, columns] x[columns], or -= in a solve.
  __attribute__((noinline)) void add_block(Range rows, Range columns) const {
    rows = placed(rows), columns = placed(columns);
    const Range lines = is_by_rows_ ? rows : columns, along = is_by_rows_ ? columns : rows;
    int64_t line = lines.begin;
    const auto take = [&]<int Lines>() TSA_INLINE {
      for (; line + Lines <= lines.end; line += Lines)
        is_by_rows_ ? add_rows<Lines>(line, along) : add_columns<Lines>(line, along);
    };
    take.template operator()<kTile>();
    take.template operator()<1>();
  }

  template <int Rows>
  TSA_KERNEL_FN void add_rows(int64_t row, Range columns) const {
    Pack<T, kWidth> sums[Rows] = {};
    add_rows<Rows, kWidth>(row, columns, sums);
  }

  // Uses vectors of `Width` while they fit, and leaves the remainder to half that width.
  template <int Rows, int Width>
  TSA_KERNEL_FN void add_rows(int64_t row, Range columns, Pack<T, Width>* sums) const {
    const Stored* const a = a_.data + row * a_.row_stride;
    for (int64_t& j = columns.begin; j + Width <= columns.end; j += Width) {
      TSA_UNROLL
      for (int i = 0; i < Rows; ++i)
        sums[i] += load_wide<Width>(a + i * a_.row_stride + j) * load<Width>(x_ + j);
    }
    if constexpr (Width > 1) {
      Pack<T, Width / 2> halves[Rows];
      TSA_UNROLL
      for (int i = 0; i < Rows; ++i) halves[i] = add_halves<T>(sums[i]);
      add_rows<Rows, Width / 2>(row, columns, halves);
    } else {
      TSA_UNROLL
      for (int i = 0; i < Rows; ++i) y_[row + i] += options_.solve ? -sums[i] : sums[i];
    }
  }

  template <int Columns, int Width = kWidth>
  TSA_KERNEL_FN void add_columns(int64_t column, Range rows) const {
    const Stored* const a = a_.data + column * a_.column_stride;
    const int64_t stride = a_.column_stride;
    T *const y = y_, x[Columns];
    TSA_UNROLL
    for (int j = 0; j < Columns; ++j) x[j] = options_.solve ? -x_[column + j] : x_[column + j];
    for (int64_t& i = rows.begin; i + Width <= rows.end; i += Width) {
      Pack<T, Width> sum = x[0] * load_wide<Width>(a + i);
      TSA_UNROLL
      for (int j = 1; j < Columns; ++j) sum += x[j] * load_wide<Width>(a + j * stride + i);
      store(y + i, load<Width>(y + i) + sum);
    }
    if constexpr (Width > 1) {
      if (rows.begin < rows.end) add_columns<Columns, Width / 2>(column, rows);
    }
  }

  const Matrix<Stored> a_;
  const int64_t m_;
  const TriangularOptions options_;
  const bool is_by_rows_;
  const T* const x_;
  T* const y_;
};

template <class Stored>
void run(const BatchLayout& layout, const TriangularOptions& options) {
  using T = at::opmath_type<Stored>;
  const int64_t m = layout.m, count = layout.groups * layout.lanes;
  const T alpha = c10::convert<T>(options.alpha);
  const auto run_items = [&](int64_t begin, int64_t end) {
    Scratch<T> staging;
    for (int64_t item = begin; item < end; ++item) {
      stop_if_interrupted<8>(item);
      const auto operand = [&](int index) {
        return layout.at(index, item / layout.lanes, item % layout.lanes);
      };
      const Matrix<T> b = matrix_of<T>(operand(1));
      T* const y = static_cast<T*>(operand(2).data);
      T* const x = options.solve ? y : b.row_stride == 1 ? b.data : staging.reserve(m);
      if (x != b.data) copy_matrix(b, Matrix<T>{x, 1, 1}, m, 1);
      if (x != y) std::fill_n(y, m, T(0));
      VectorProblem<Stored>(matrix_of<Stored>(operand(0)), m, options, x, y).run();
      if (alpha != T(1)) std::for_each(y, y + m, [&](T& entry) { entry *= alpha; });
    }
  };
  // With fewer problems than threads, each problem's rows are shared instead.
  if (count == 1 || (count < at::get_num_threads() && m > 512)) return run_items(0, count);
  parallel_for(0, count, 1 + 40'000 / (m * m), run_items);
}

}  // namespace

template <>
void triangular_vector<Isa::CPU_CAPABILITY>(const BatchLayout& layout,
                                            const TriangularOptions& options) {
  with_compute_type(layout.dtype, [&]<class T>() {
    with_storage_type<T>(layout.at(0, 0, 0).dtype,
                         [&]<class Stored>() { run<Stored>(layout, options); });
  });
}

}  // namespace tsa::cpu
