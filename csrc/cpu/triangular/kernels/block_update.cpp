#include "csrc/cpu/triangular/kernels/block_update.h"

#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {
namespace {

template <class T, int Width, int Vectors>
__attribute__((noinline)) void update_panel(Matrix<T> a, int64_t rows, int64_t depth,
                                            Panel<T> panel, int sign, int64_t count) {
  for (; count > 0;
       --count, a = a.item(1), panel.x = panel.x.item(1), panel.out = panel.out.item(1)) {
    for_each_row_tile(rows, /*upwards=*/false, [&]<int Rows>(int64_t row) TSA_INLINE {
      TSA_UNROLL
      for (int i = 0; i < Rows; ++i) {
        TSA_UNROLL
        for (int v = 0; v < Vectors; ++v)
          __builtin_prefetch(&panel.out(row + i, v * Width), /*write=*/1);
      }
      RegisterTile<T, Rows, Width, Vectors> tile(panel.columns - Width);
      tile.accumulate(a.from(row, 0), panel.x, depth);
      tile.update(sign, panel.out.from(row, 0));
    });
  }
}

}  // namespace

template <class T>
void update_rows(Matrix<T> a, int64_t first_row, int64_t rows, int64_t depth,
                 std::span<const Panel<T>> panels, int sign, Scratch<T>& scratch, int64_t count) {
  // If the columns of `a` lie far apart, each would take a cache line and a page for a few entries,
  // so each strip is copied to a dense buffer first.
  const bool is_scattered = count == 1 && std::abs(a.column_stride) * sizeof(T) >= 1024;
  for (int64_t row = 0; row < rows; row += tuning::kStripRows) {
    if (row > 0) stop_if_interrupted();
    const int64_t height = std::min(tuning::kStripRows, rows - row);
    Matrix<T> strip = a.from(row, 0);
    if (is_scattered) {
      Matrix<T> copy{scratch.reserve(tuning::kStripRows * tuning::kBlockDepth), 1,
                     tuning::kStripRows};
      if (a.row_stride < 0) copy = copy.upside_down(height);
      copy_matrix(strip, copy, height, depth);
      strip = copy;
    }
    for (Panel<T> panel : panels) {
      panel.out = panel.out.from(first_row + row, 0);
      with_panel_shape<T>(panel.columns, [&]<int Width, int Vectors>() {
        update_panel<T, Width, Vectors>(strip, height, depth, panel, sign, count);
      });
    }
  }
}

#define TSA_INSTANTIATE(T)                                                                        \
  template void update_rows(Matrix<T>, int64_t, int64_t, int64_t, std::span<const Panel<T>>, int, \
                            Scratch<T>&, int64_t);
TSA_INSTANTIATE(float)
TSA_INSTANTIATE(double)
TSA_INSTANTIATE(c10::complex<float>)
TSA_INSTANTIATE(c10::complex<double>)

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
