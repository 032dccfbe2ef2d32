// A thread sweeps down one system and straight back up, checks its residual, and refines it if
// it must.
//
// Row t of its workspace is laid out like a stored factor, with y in place of the pivot. Then come
// the rotations or else a row of U, whichever the way up needs, and last the correction.
#include "csrc/simt/banded/kernels/sweeps.h"

namespace tsa::simt {

template <class Width, class T, bool Transpose>
struct Solver {
  using Lanes = ScalarLanes<T>;
  using Qr = banded::GivensQr<Width, Lanes>;
  using Refinement = banded::Refinement<Lanes>;
  using Vector = banded::Vector;
  using Words = banded::FactorWords;

  static constexpr int kY = Words::kInversePivot, kMaxSpan = Width::kMaxSpan;
  // Refinement is rare, so its sweeps load at most one step ahead, which keeps their code small.
  static constexpr int kAhead = kRowsAhead<Width, T>, kAheadWhenRefining = kAhead > 1;

  TSA_ARGUMENT SolveArgs& args;
  const Place place;
  const Qr qr;
  const int64_t m;
  bool uses_stored, is_refining;
  typename Refinement::State checks;

  TSA_KERNEL_FN int k() const { return qr.width.lower; }
  TSA_KERNEL_FN Column<T> column(TSA_ARGUMENT Array& array) const {
    return Column<T>::of(array, place);
  }
  TSA_KERNEL_FN Column<T> kept() const {
    return Column<T>::in_workspace(args.workspace, m + k(), qr.span() + kExtraSolveWords);
  }
  TSA_KERNEL_FN Column<T> column(Vector vector) const {
    if (vector == Vector::kCorrection) return kept().plane(Words::kCos + qr.span());
    return vector == Vector::kB ? column(args.b) : column(args.x);
  }

  // The right-hand side's share of a step down.
  struct Rhs {
    Column<T> b, kept;
    typename Qr::Carry carry;

    TSA_KERNEL_FN T load(const Solver& s, int64_t t) const {
      const int64_t row = Transpose ? t - s.k() : t;
      return b.read_if(is_within(row, s.m), row);
    }
    TSA_KERNEL_FN void step(const Qr& qr, int64_t t, const typename Qr::Step& step, const T* upper,
                            T entry) {
      Lanes lanes;
      typename Qr::Scratch scratch;
      T y;
      if constexpr (Transpose) {
        qr.forward_substitute(lanes, carry, step, upper, entry, y);
      } else {
        qr.rotate_rhs(lanes, carry, step, entry, y, scratch);
      }
      kept.plane(kY)[t] = y;
    }
  };

  struct Down {
    struct Input {
      T row[kMaxSpan + 1], b;
    };

    Solver& s;
    Rhs& rhs;
    BandColumns<Width, T> matrix;
    Rotations<Width, T> rotations;

    TSA_KERNEL_FN void load(int64_t t, Input& input) const {
      TSA_UNROLL
      for (int j = 0; j <= s.qr.span(); ++j) input.row[j] = matrix.entry(t, j, s.k(), s.m);
      input.b = rhs.load(s, t);
    }
    TSA_KERNEL_FN void step(int64_t t, const Input& input) {
      typename Qr::Step step;
      T upper[kMaxSpan];
      rotations.take(s.qr, s.checks, input.row, t < s.m, step, upper);
      rhs.step(s.qr, t, step, upper, input.b);
      if constexpr (Transpose) {
        write_rotations(rhs.kept, t, s.k(), step);
      } else {
        write_words(rhs.kept.plane(Words::kCos), t, s.qr.span(), upper);
      }
    }
  };

  // What a step reads: the rotations or else the row of U, and one entry of a vector.
  struct HalfRow {
    typename Qr::Step step;
    T upper[kMaxSpan], entry;
  };

  struct DownStored {
    using Input = HalfRow;

    const Solver& s;
    Rhs& rhs;
    Column<T> factor;

    TSA_KERNEL_FN void load(int64_t t, Input& input) const {
      const T inverse_pivot = factor.plane(Words::kInversePivot)[t];
      input.step.inverse_pivot = Lanes::real(inverse_pivot);
      if constexpr (Transpose) {
        read_words(factor.plane(Words::kCos + s.qr.span()), t, s.qr.span(), input.upper);
      } else {
        read_rotations(factor, t, s.k(), input.step);
      }
      input.entry = rhs.load(s, t);
    }
    TSA_KERNEL_FN void step(int64_t t, const Input& input) {
      rhs.step(s.qr, t, input.step, input.upper, input.entry);
    }
  };

  struct Up {
    using Input = HalfRow;

    const Solver& s;
    Column<T> half, y, x;
    typename Qr::Carry carry;

    TSA_KERNEL_FN void load(int64_t done, Input& input) const {
      const int64_t t = s.m + s.k() - 1 - done;
      if constexpr (Transpose) {
        read_rotations(half, t, s.k(), input.step);
      } else {
        read_words(half.plane(Words::kCos), t, s.qr.span(), input.upper);
      }
      input.entry = y[t];
    }
    TSA_KERNEL_FN void step(int64_t done, const Input& input) {
      Lanes lanes;
      const int64_t row = s.m - 1 - done + (Transpose ? s.k() : 0);
      T unknown = input.entry, entry = input.entry;
      if constexpr (Transpose) {
        s.qr.unrotate(lanes, carry, input.step.cos, input.step.sin, input.step.scale, entry,
                      unknown);
      } else {
        s.qr.back_substitute(lanes, carry, input.upper, unknown);
      }
      if (!Transpose || row < s.m) x[row] = unknown;
    }
  };

  struct Residual {
    struct Input {
      T row[kMaxSpan + 1], x[kMaxSpan + 1], b;
    };

    Solver& s;
    Column<T> b, x, correction;
    BandColumns<Width, T> matrix;

    TSA_KERNEL_FN void load(int64_t i, Input& input) const {
      const int k = s.k();
      TSA_UNROLL
      for (int j = 0; j <= 2 * k; ++j) {
        const int64_t other = i + j - k;
        input.row[j] = matrix.entry(Transpose ? other : i, Transpose ? 2 * k - j : j, k, s.m);
        input.x[j] = x.read_if(is_within(other, s.m), other);
      }
      input.b = b[i];
    }
    TSA_KERNEL_FN void step(int64_t i, const Input& input) {
      Lanes lanes;
      typename Refinement::Scratch scratch;
      T residual{};
      Refinement::residual(lanes, s.checks, input.b, input.row, input.x, s.qr.span() + 1, residual,
                           scratch);
      correction[i] = residual;
    }
  };

  template <class Sweep>
  TSA_KERNEL_FN void run(Sweep& sweep, int64_t steps) const {
    is_refining ? run_sweep<kAheadWhenRefining>(sweep, steps) : run_sweep<kAhead>(sweep, steps);
  }

  // What Refinement::solve calls. x holds the solution throughout.
  TSA_KERNEL_FN void sweep_down(Vector vector) {
    Lanes lanes;
    Rhs rhs{column(vector), kept()};
    if (uses_stored) {
      DownStored down{*this, rhs, column(args.factor)};
      run(down, m + k());
    } else {
      Down down{*this, rhs};
      down.matrix.bind(args.bands, qr.span(), place);
      qr.start(lanes, down.rotations.window);
      run(down, m + k());
    }
  }

  TSA_KERNEL_FN void sweep_up(Vector vector) {
    is_refining = true;
    const Column<T> stored = column(args.factor).plane(Transpose ? 0 : qr.span());
    Up up{*this, uses_stored ? stored : kept(), kept().plane(kY), column(vector)};
    run(up, Transpose ? m + k() : m);
  }

  TSA_KERNEL_FN bool decide(banded::Decision decision) {
    // The stored factor was made with row scales, so a change of scaling means factoring again.
    if (decision == banded::Decision::kUseOneScale) uses_stored = false;
    Lanes lanes;
    bool is_doubtful;
    typename Lanes::Real scratch;
    Refinement::decide(lanes, decision, checks, is_doubtful, scratch);
    return is_doubtful;
  }

  TSA_KERNEL_FN void measure() {
    Residual residual{*this, column(args.b), column(args.x), column(Vector::kCorrection)};
    residual.matrix.bind(args.bands, qr.span(), place);
    run_sweep<kAheadWhenRefining>(residual, m);
  }

  TSA_KERNEL_FN void update(bool restart) const {
    const Column<T> x = column(args.x), correction = column(Vector::kCorrection);
    for (int64_t i = 0; i < m; ++i) {
      const T change = correction[i];
      x[i] = x.read_if(!restart, i) + change;
    }
  }

  TSA_KERNEL_FN void deliver() const {}

  TSA_KERNEL_FN void solve() {
    Lanes lanes;
    if (args.doubt.address) {
      const T doubt = column(args.doubt)[0];
      if (Lanes::real(doubt) == 0) return;
    }
    Refinement::start(lanes, checks);
    if (uses_stored) {
      T extremes[Words::kLargestInversePivot + 1];
      read_words(column(args.factor), m + k(), Words::kLargestInversePivot + 1, extremes);
      checks.largest_row = Lanes::real(extremes[Words::kLargestRow]);
      checks.largest_scale = Lanes::real(extremes[Words::kLargestScale]);
      checks.largest_inverse_pivot = Lanes::real(extremes[Words::kLargestInversePivot]);
    }
    Refinement::solve(*this);
  }
};

template <class Width, class T, bool Transpose>
struct SolveSystems : Kernel<SolveArgs> {
  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int k = args.systems.lower;
    const int64_t count = args.systems.groups * args.systems.lanes;
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      Solver<Width, T, Transpose> solver{args,
                                         place_of(system, args.systems),
                                         {width_of<Width>(k, k)},
                                         args.systems.m,
                                         /*uses_stored=*/args.factor.address != 0};
      solver.solve();
    }
  }
};

void solve_systems(const SolveArgs& args, Grid grid) {
  with_width_and_type(args.systems, [&](auto width, auto* type) {
    using T = Pointee<decltype(type)>;
    args.transpose ? launch<SolveSystems<decltype(width), T, true>>(args, grid)
                   : launch<SolveSystems<decltype(width), T, false>>(args, grid);
  });
}

}  // namespace tsa::simt
