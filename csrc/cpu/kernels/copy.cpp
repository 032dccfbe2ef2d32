#include "csrc/cpu/copy.h"

#include <ATen/Parallel.h>

#include "csrc/cpu/kernels/matrix.h"

namespace tsa::cpu {

template <>
void copy_matrices<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int64_t columns) {
  constexpr int64_t kBlock = 128, kGrainElements = 16384;
  const int64_t down = at::divup(layout.m, kBlock), across = at::divup(columns, kBlock);
  const int64_t grain = kGrainElements / (std::min(layout.m, kBlock) * std::min(columns, kBlock));
  with_compute_type(layout.dtype, [&]<class T>() {
    at::parallel_for(
        0, layout.groups * layout.lanes * down * across, grain, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t item = task / across / down, row = task / across % down * kBlock,
                          column = task % across * kBlock;
            const auto block = [&](int index) {
              return matrix_of<T>(layout.at(index, item / layout.lanes, item % layout.lanes))
                  .from(row, column);
            };
            copy_matrix(block(0), block(1), std::min(kBlock, layout.m - row),
                        std::min(kBlock, columns - column));
          }
        });
  });
}

}  // namespace tsa::cpu
