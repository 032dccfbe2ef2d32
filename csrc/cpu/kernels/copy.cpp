// The kernels of csrc/cpu/copy.h: a flat copy that converts, and a blocked one that transposes.
#include "csrc/cpu/copy.h"

#include "csrc/cpu/kernels/convert.h"
#include "csrc/cpu/kernels/matrix.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

template <class From, class To>
void copy_as(const Strided& from, const Strided& to, int64_t count) {
  parallel_for(0, count, 2 * tuning::kCopiedPerThread, [&](int64_t begin, int64_t end) {
    const int64_t stride = from.row_stride;
    const From* __restrict source = static_cast<const From*>(from.data) + begin * stride;
    To* __restrict target = static_cast<To*>(to.data) + begin;
    if (stride == 1) return convert(source, target, end - begin);
    for (int64_t i = 0; i < end - begin; ++i) target[i] = source[i * stride];
  });
}

}  // namespace

template <>
void copy_line<Isa::CPU_CAPABILITY>(const Strided& from, const Strided& to, int64_t count) {
  with_compute_type(to.dtype, [&]<class T>() {
    const bool rounds = at::isReducedFloatingType(to.dtype);
    with_storage_type<T>(rounds ? to.dtype : from.dtype, [&]<class Stored>() {
      if (from.dtype == to.dtype) return copy_as<Stored, Stored>(from, to, count);
      rounds ? copy_as<T, Stored>(from, to, count) : copy_as<Stored, T>(from, to, count);
    });
  });
}

template <>
void copy_matrices<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int64_t columns) {
  const int64_t down = at::divup(layout.m, tuning::kCopyBlock),
                across = at::divup(columns, tuning::kCopyBlock);
  const int64_t grain = tuning::kCopiedPerThread / (std::min(layout.m, tuning::kCopyBlock) *
                                                    std::min(columns, tuning::kCopyBlock));
  with_compute_type(layout.dtype, [&]<class T>() {
    parallel_for(
        0, layout.groups * layout.lanes * down * across, grain, [&](int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t item = task / across / down,
                          row = task / across % down * tuning::kCopyBlock,
                          column = task % across * tuning::kCopyBlock;
            const auto block = [&](int index) {
              return matrix_of<T>(layout.at(index, item / layout.lanes, item % layout.lanes))
                  .from(row, column);
            };
            copy_matrix(block(0), block(1), std::min(tuning::kCopyBlock, layout.m - row),
                        std::min(tuning::kCopyBlock, columns - column));
          }
        });
  });
}

}  // namespace tsa::cpu
