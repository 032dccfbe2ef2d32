// A band matrix times a vector, and the bands of -u v^T. Neither is a recurrence, so they run along
// whichever axis is dense, a segment at a time, and read each operand from memory once.
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/kernels/convert.h"
#include "csrc/cpu/kernels/simd.h"
#include "csrc/cpu/parallel.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

// `count` consecutive entries of one group: rows of one system, or lanes of one row.
struct Segment {
  int64_t group, row, lane, count;
  bool is_along_rows;

  // The part whose row plus `offset` is in the matrix, and where in this segment it starts.
  std::pair<Segment, int64_t> within(int64_t m, int64_t offset) const {
    const int64_t first = std::max(row, -offset),
                  end = std::min(row + (is_along_rows ? count : 1), m - offset);
    if (first >= end) return {{group, row, lane, 0, is_along_rows}, 0};
    return {{group, first, lane, is_along_rows ? end - first : count, is_along_rows}, first - row};
  }
};

// Calls `visit` on every segment, in parallel. With `by_rows_only`, one thread takes all systems of
// a row, in order, so that it can sum over them without a race.
template <class Visit>
void for_each_segment(const BatchLayout& layout, const Strided& leading, bool by_rows_only,
                      const Visit& visit) {
  const bool is_along_rows = layout.lanes < 16 || (leading.row_stride == 1 && layout.m >= 16);
  const int64_t m = layout.m, lanes = layout.lanes, systems = layout.groups * lanes;
  const auto visit_block = [&](int64_t first_row, int64_t end_row, int64_t first, int64_t end) {
    int64_t visited = 0;
    if (is_along_rows) {
      for (int64_t row = first_row; row < end_row; row += tuning::kProductSegment) {
        for (int64_t system = first; system < end; ++system) {
          stop_if_interrupted<256>(visited++);
          visit(Segment{system / lanes, row, system % lanes,
                        std::min(tuning::kProductSegment, end_row - row), true});
        }
      }
      return;
    }
    // A block of lanes is narrow enough for the rows above to be still in cache.
    for (int64_t system = first, width; system < end; system += width) {
      width = std::min({8 * tuning::kProductSegment, end - system, lanes - system % lanes});
      for (int64_t row = first_row; row < end_row; ++row) {
        for (int64_t done = 0; done < width; done += tuning::kProductSegment) {
          stop_if_interrupted<256>(visited++);
          visit(Segment{system / lanes, row, system % lanes + done,
                        std::min(tuning::kProductSegment, width - done), false});
        }
      }
    }
  };

  if (by_rows_only ||
      m >= (is_along_rows ? tuning::kProductSegment * systems : 4 * at::get_num_threads())) {
    parallel_for(0, m, 1 + tuning::kProductEntriesPerThread / systems,
                 [&](int64_t begin, int64_t end) { visit_block(begin, end, 0, systems); });
  } else {
    parallel_for(0, systems, 1 + tuning::kProductEntriesPerThread / m,
                 [&](int64_t begin, int64_t end) { visit_block(0, m, begin, end); });
  }
}

// One operand's part of a segment.
template <class T>
struct Line {
  Line(Strided operand, const Segment& segment, int64_t shift = 0)
      : start(operand.moved((segment.row + shift) * operand.row_stride)),
        stride(segment.is_along_rows ? operand.row_stride : operand.lane_stride),
        count(segment.count) {}

  bool is_dense() const { return stride == 1 && start.dtype == c10::CppTypeToScalarType<T>::value; }

  // Where its numbers are, or should be put before write().
  T* place(T* staging) const { return is_dense() ? static_cast<T*>(start.data) : staging; }

  const T* read(T* staging) const {
    if (is_dense()) return place(staging);
    with_storage_type<T>(start.dtype, [&]<class Stored>() {
      const Stored* data = static_cast<const Stored*>(start.data);
      if (stride == 1) return convert(data, staging, count);
      if (stride == 0) return void(std::fill_n(staging, count, T(*data)));
      for (int64_t i = 0; i < count; ++i) staging[i] = data[i * stride];
    });
    return staging;
  }

  void write(const T* staging) const {
    if (is_dense()) return;
    with_storage_type<T>(start.dtype, [&]<class Stored>() {
      Stored* data = static_cast<Stored*>(start.data);
      if (stride == 1) return convert(staging, data, count);
      for (int64_t i = 0; i < count; ++i) data[i * stride] = staging[i];
    });
  }

  const Strided start;
  const int64_t stride, count;
};

// Three temporary lines. They are raw bytes because an array of complex numbers would be zeroed.
template <class T>
struct Staging {
  alignas(64) std::byte bytes[3][tuning::kProductSegment * sizeof(T)];
  T* operator[](int index) { return reinterpret_cast<T*>(bytes[index]); }
};

template <class T>
void multiply(const BatchLayout& layout, int k, bool transpose) {
  for_each_segment(
      layout, layout.at(2 * k + 2, 0, 0), /*by_rows_only=*/false, [&](const Segment& segment) {
        Staging<T> staging;
        const auto operand = [&](int index) {
          return layout.at(index, segment.group, segment.lane);
        };
        const Strided x = operand(2 * k + 1);
        const Line<T> out(operand(2 * k + 2), segment);
        T* const sums = out.place(staging[0]);
        std::fill_n(sums, segment.count, T(0));
        for (int offset = -k; offset <= k; ++offset) {
          const auto [part, start] = segment.within(layout.m, offset);
          if (part.count == 0) continue;
          const T* band =
              Line<T>(operand(k + (transpose ? -offset : offset)), part, transpose ? offset : 0)
                  .read(staging[1]);
          const T* shifted = Line<T>(x, part, offset).read(staging[2]);
          T* __restrict target = sums + start;
          for (int64_t i = 0; i < part.count; ++i) target[i] += band[i] * shifted[i];
        }
        out.write(sums);
      });
}

template <class T>
void gradients(const BatchLayout& layout, c10::IntArrayRef offsets, int64_t plane_stride,
               bool sums) {
  for_each_segment(layout, layout.at(3, 0, 0), /*by_rows_only=*/sums, [&](const Segment& segment) {
    Staging<T> staging;
    const auto operand = [&](int index) { return layout.at(index, segment.group, segment.lane); };
    const Strided v = operand(1), bands = operand(2);
    const T* const all_u = Line<T>(operand(0), segment).read(staging[0]);
    for (size_t j = 0; j < offsets.size(); ++j) {
      const auto [part, start] = segment.within(layout.m, offsets[j]);
      const Line<T> out(bands.moved(j * plane_stride), segment);
      const int64_t count = part.count;
      const T *u = all_u + start,
              *shifted = count ? Line<T>(v, part, offsets[j]).read(staging[1]) : nullptr;

      if (sums && out.stride == 0) {
        *static_cast<T*>(out.start.data) -= dot(u, shifted, count);
      } else if (sums) {
        T* const totals = const_cast<T*>(out.read(staging[2]));
        T* __restrict target = totals + start;
        for (int64_t i = 0; i < count; ++i) target[i] -= u[i] * shifted[i];
        out.write(totals);
      } else {
        T* const products = out.place(staging[2]);
        T* __restrict target = products + start;
        std::fill(products, target, T(0));
        for (int64_t i = 0; i < count; ++i) target[i] = -(u[i] * shifted[i]);
        std::fill(target + count, products + segment.count, T(0));
        out.write(products);
      }
    }
  });
}

}  // namespace

template <>
void banded_multiply<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int k, bool transpose) {
  with_compute_type(layout.dtype, [&]<class T>() { multiply<T>(layout, k, transpose); });
}

template <>
void band_gradients<Isa::CPU_CAPABILITY>(const BatchLayout& layout, c10::IntArrayRef offsets,
                                         int64_t plane_stride, bool sums) {
  with_compute_type(layout.dtype,
                    [&]<class T>() { gradients<T>(layout, offsets, plane_stride, sums); });
}

}  // namespace tsa::cpu
