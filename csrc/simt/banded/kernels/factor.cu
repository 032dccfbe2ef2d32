// Writes a stored factor, and turns one into the bands of the inverse, with one system per thread.
#include "csrc/simt/banded/kernels/sweeps.h"

namespace tsa::simt {

using Words = banded::FactorWords;

template <class Width, class T>
struct FactorSystems : Kernel<FactorArgs> {
  using Lanes = ScalarLanes<T>;
  using Qr = banded::GivensQr<Width, Lanes>;
  using Refinement = banded::Refinement<Lanes>;

  struct Down {
    struct Input {
      T row[Width::kMaxSpan + 1];
    };

    const Qr qr;
    const int64_t m;
    Column<T> factor;
    BandColumns<Width, T> matrix;
    Rotations<Width, T> rotations;
    typename Refinement::State checks;

    TSA_KERNEL_FN void load(int64_t t, Input& input) const {
      TSA_UNROLL
      for (int j = 0; j <= qr.span(); ++j) input.row[j] = matrix.entry(t, j, qr.width.lower, m);
    }
    TSA_KERNEL_FN void step(int64_t t, const Input& input) {
      typename Qr::Step step;
      T upper[Width::kMaxSpan];
      rotations.take(qr, checks, input.row, t < m, step, upper);
      write_rotations(factor, t, qr.width.lower, step);
      factor.plane(Words::kInversePivot)[t] = T{step.inverse_pivot};
      write_words(factor.plane(Words::kCos + qr.span()), t, qr.span(), upper);
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    Lanes lanes;
    const Qr qr{width_of<Width>(args.systems.lower, args.systems.lower)};
    const int64_t count = args.systems.groups * args.systems.lanes;
    const int64_t steps = args.systems.m + qr.width.lower;
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      const Place place = place_of(system, args.systems);
      const Column<T> factor = Column<T>::of(args.factor, place);
      Down down{qr, args.systems.m, factor};
      down.matrix.bind(args.bands, qr.span(), place);
      qr.start(lanes, down.rotations.window);
      Refinement::start(lanes, down.checks);
      run_sweep<kRowsAhead<Width, T>>(down, steps);

      factor.plane(Words::kLargestRow)[steps] = T{down.checks.largest_row};
      factor.plane(Words::kLargestScale)[steps] = T{down.checks.largest_scale};
      factor.plane(Words::kLargestInversePivot)[steps] = T{down.checks.largest_inverse_pivot};
      for (int word = Words::kLargestInversePivot + 1; word < Words::kCos + 2 * qr.span(); ++word)
        factor.plane(word)[steps] = T{};
    }
  }
};

template <class Width, class T>
struct InvertSystems : Kernel<InvertArgs> {
  using Lanes = ScalarLanes<T>;
  using Qr = banded::GivensQr<Width, Lanes>;

  struct Up {
    struct Input {
      typename Qr::Step step;
      T upper[Width::kMaxSpan];
    };

    const Qr qr;
    const int64_t m;
    Column<T> factor, out;
    typename Qr::Carry inverse[Width::kMaxSpan + 1];

    TSA_KERNEL_FN void load(int64_t done, Input& input) const {
      const int64_t t = m + qr.width.lower - 1 - done;
      const T inverse_pivot = factor.plane(Words::kInversePivot)[t];
      input.step.inverse_pivot = Lanes::real(inverse_pivot);
      read_rotations(factor, t, qr.width.lower, input.step);
      read_words(factor.plane(Words::kCos + qr.span()), t, qr.span(), input.upper);
    }
    TSA_KERNEL_FN void step(int64_t done, const Input& input) {
      Lanes lanes;
      typename Qr::Scratch scratch;
      const int64_t t = m + qr.width.lower - 1 - done;
      T row[Width::kMaxSpan + 1];
      qr.invert(lanes, inverse, input.step, input.upper, row, scratch);
      if (t >= m) return;
      TSA_UNROLL
      for (int j = 0; j <= qr.span(); ++j)
        out.plane(j)[t] = is_within(t + j - qr.width.lower, m) ? row[j] : T{};
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const Qr qr{width_of<Width>(args.systems.lower, args.systems.lower)};
    const int64_t count = args.systems.groups * args.systems.lanes;
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      const Place place = place_of(system, args.systems);
      Up up{qr, args.systems.m, Column<T>::of(args.factor, place), Column<T>::of(args.out, place)};
      run_sweep<kRowsAhead<Width, T> / 2>(up, args.systems.m + qr.width.lower);
    }
  }
};

void factor_systems(const FactorArgs& args, Grid grid) {
  with_width_and_type(args.systems, [&](auto width, auto* type) {
    launch<FactorSystems<decltype(width), Pointee<decltype(type)>>>(args, grid);
  });
}

void invert_systems(const InvertArgs& args, Grid grid) {
  with_width_and_type(args.systems, [&](auto width, auto* type) {
    launch<InvertSystems<decltype(width), Pointee<decltype(type)>>>(args, grid);
  });
}

}  // namespace tsa::simt
