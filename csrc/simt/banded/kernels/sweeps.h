// Shared code for the kernels that give each thread one system or one partition.
#pragma once

#include "csrc/simt/banded/kernels/arguments.h"
#include "csrc/simt/banded/kernels/scalar_lanes.h"
// This must come last, because it uses the TSA_ macros that the includes above define.
#include "csrc/portable/banded_refinement.h"

namespace tsa::simt {

struct Place {
  int64_t group, lane;
};

TSA_KERNEL_FN Place place_of(int64_t system, TSA_ARGUMENT Systems& systems) {
  return {system / systems.lanes, system % systems.lanes};
}

// One system's part of an array.
template <class T>
struct Column {
  TSA_GLOBAL T* data;
  int64_t plane_stride, row_stride;

  static TSA_KERNEL_FN Column of(TSA_ARGUMENT Array& array, Place place) {
    const int64_t offset = place.group * array.group_stride + place.lane * array.lane_stride;
    return {array_at<T>(array.address) + offset, array.plane_stride, array.row_stride};
  }

  // This thread's part of a workspace. Each warp has one stretch, in which its threads' numbers are
  // interleaved so that their accesses coalesce.
  static TSA_KERNEL_FN Column in_workspace(uint64_t address, int64_t rows, int words) {
    const int64_t warp = thread_in_grid() / kWarp;
    return {array_at<T>(address) + warp * rows * words * kWarp + threadIdx.x % kWarp, kWarp,
            words * kWarp};
  }

  TSA_KERNEL_FN Column plane(int index) const {
    return {data + index * plane_stride, plane_stride, row_stride};
  }
  TSA_KERNEL_FN TSA_GLOBAL T& operator[](int64_t row) const { return data[row * row_stride]; }
  TSA_KERNEL_FN T read_if(bool exists, int64_t row) const {
    T value{};
    if (exists) value = data[row * row_stride];
    return value;
  }
};

template <class Width, class T>
struct BandColumns {
  Column<T> bands[Width::kMaxSpan + 1];

  TSA_KERNEL_FN void bind(TSA_ARGUMENT Array* arrays, int span, Place place) {
    TSA_UNROLL
    for (int j = 0; j <= span; ++j) bands[j] = Column<T>::of(arrays[j], place);
  }

  // A[row, row + band - k], with zeros outside the matrix.
  TSA_KERNEL_FN T entry(int64_t row, int band, int k, int64_t m) const {
    const int before = greater(k - band, 0), after = greater(band - k, 0);
    return bands[band].read_if(is_within(row - before, greater<int64_t>(m - before - after, 0)),
                               row);
  }
};

// A width that is known only at run time keeps its window on the stack. A GPU reserves a kernel's
// stack for every thread that it can hold, so the bound is a parameter: the common widths then get
// a smaller stack than the widest.
template <int MaxLower, int MaxSpan = 2 * MaxLower>
struct WidthUpTo {
  static constexpr bool kIsFixed = false;
  static constexpr int kMaxLower = MaxLower, kMaxSpan = MaxSpan;
  int lower, upper;
};

template <class Width>
TSA_KERNEL_FN Width width_of(int lower, int upper) {
  if constexpr (Width::kIsFixed) {
    return {};
  } else {
    return {lower, upper};
  }
}

// The state of the rotations, going down.
template <class Width, class T>
struct Rotations {
  using Lanes = ScalarLanes<T>;
  using Qr = banded::GivensQr<Width, Lanes>;
  using Refinement = banded::Refinement<Lanes>;

  typename Qr::Window window;

  // Takes in `row`, and gives out `step` and `upper`.
  TSA_KERNEL_FN void take(const Qr& qr, typename Refinement::State& checks, const T* row,
                          bool is_real_row, typename Qr::Step& step, T* upper) {
    Lanes lanes;
    typename Qr::Scratch scratch;
    qr.find_step(lanes, step, window, row, checks.least_size, scratch);
    if (is_real_row) Refinement::observe(lanes, checks, step);
    qr.apply_to_matrix(lanes, window, step, row, upper, scratch);
  }
};

// Runs of words in one row of a stored factor or of a workspace.
template <class T>
TSA_KERNEL_FN void read_words(Column<T> first, int64_t row, int count, T* words) {
  TSA_UNROLL
  for (int j = 0; j < count; ++j) words[j] = first.plane(j)[row];
}

template <class T>
TSA_KERNEL_FN void write_words(Column<T> first, int64_t row, int count, const T* words) {
  TSA_UNROLL
  for (int j = 0; j < count; ++j) first.plane(j)[row] = words[j];
}

// These read and write a step's scale, cosines and sines, but not its inverse pivot.
template <class T, class Step>
TSA_KERNEL_FN void read_rotations(Column<T> factor, int64_t row, int k, Step& step) {
  using Words = banded::FactorWords;
  const T scale = factor.plane(Words::kScale)[row];
  step.scale = ScalarLanes<T>::real(scale);
  read_words(factor.plane(Words::kCos), row, k, step.cos);
  read_words(factor.plane(Words::kCos + k), row, k, step.sin);
}

template <class T, class Step>
TSA_KERNEL_FN void write_rotations(Column<T> factor, int64_t row, int k, const Step& step) {
  using Words = banded::FactorWords;
  factor.plane(Words::kScale)[row] = T{step.scale};
  write_words(factor.plane(Words::kCos), row, k, step.cos);
  write_words(factor.plane(Words::kCos + k), row, k, step.sin);
}

// How many steps a sweep loads at a time.
template <class Width, class T>
constexpr int kRowsAhead =
    !Width::kIsFixed ? 0
                     : kLookaheadRegisters * sizeof(float) / ((Width::kMaxSpan + 3) * sizeof(T));

// Calls `sweep.load(t, input)` and then `sweep.step(t, input)`, for t from 0 to `steps` - 1. The
// loads of the next `Ahead` steps are under way while the recurrence runs, which hides the latency
// of memory even when there are few systems.
template <int Ahead, class Sweep>
TSA_KERNEL_FN void run_sweep(Sweep& sweep, int64_t steps) {
  using Input = typename Sweep::Input;
  if constexpr (Ahead == 0) {
    for (int64_t t = 0; t < steps; ++t) {
      Input input;
      sweep.load(t, input);
      sweep.step(t, input);
    }
  } else {
    Input next[Ahead] = {};
    for (int64_t t = -Ahead; t < steps; t += Ahead) {
      Input current[Ahead];
      TSA_UNROLL
      for (int i = 0; i < Ahead; ++i) current[i] = next[i];
      TSA_UNROLL
      for (int i = 0; i < Ahead; ++i) {
        if (t + Ahead + i < steps) sweep.load(t + Ahead + i, next[i]);
      }
      TSA_UNROLL
      for (int i = 0; i < Ahead; ++i) {
        if (is_within(t + i, steps)) sweep.step(t + i, current[i]);
      }
    }
  }
}

// On the host: calls `use(width, null pointer to the type)`.
template <int Fixed, class T, class Use>
void with_width(int k, T* type, const Use& use) {
  constexpr int kMaxCommonWidth = 8;
  if constexpr (Fixed > 0) {
    k == Fixed ? use(banded::FixedWidth<Fixed>(), type) : with_width<Fixed - 1>(k, type, use);
  } else if constexpr (kHasDeepStack) {
    k <= kMaxCommonWidth ? use(WidthUpTo<kMaxCommonWidth>(), type)
                         : use(WidthUpTo<banded::kMaxHalfBandwidth>(), type);
  }
}

template <class Use>
void with_width_and_type(const Systems& systems, const Use& use) {
  with_compute_type(systems.dtype, [&](auto* type) {
    with_width<sizeof(*type) == sizeof(float) ? kMaxNarrowWidth : 2>(systems.lower, type, use);
  });
}

}  // namespace tsa::simt
