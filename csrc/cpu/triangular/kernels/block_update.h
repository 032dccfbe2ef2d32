// The rectangular products that the triangular kernels spend most of their time in.
#pragma once

#include <span>

#include "csrc/cpu/memory.h"
#include "csrc/cpu/triangular/kernels/register_tile.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

// One panel of a product: its rows of the right matrix and of the output.
template <class T>
struct Panel {
  Matrix<T> x, out;
  int64_t columns;
};

// out[first_row : first_row + rows] += sign * a[:rows, :depth] x[:depth] for each panel, or `=` if
// the sign is 0. Unless `a` is dense along its rows, `depth` is at most tuning::kBlockDepth. It
// does so for `count` matrices of a batch.
template <class T>
void update_rows(Matrix<T> a, int64_t first_row, int64_t rows, int64_t depth,
                 std::span<const Panel<T>> panels, int sign, Scratch<T>& scratch,
                 int64_t count = 1);

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
