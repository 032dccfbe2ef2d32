// Solves banded systems by portable/banded_elimination.h, with one system per thread. It writes x
// for those that it accepts, and a doubt of 1 for the others.
//
// Row i of a thread's workspace has y, and then a row of U or, in a transposed solve, one of L and
// its inverse pivot.
#include "csrc/simt/banded/kernels/sweeps.h"
// It needs the qualifiers from above.
#include "csrc/portable/banded_elimination.h"

namespace tsa::simt {

template <class Width, class T, bool Transpose>
struct EliminateSystems : Kernel<SolveArgs> {
  using Lanes = ScalarLanes<T>;
  using Method = banded::Elimination<Width, Lanes>;
  static constexpr int kMaxK = Method::kMaxK;

  struct Down {
    struct Input {
      T row[2 * kMaxK + 1], b;
    };

    const Method method;
    const int64_t m;
    const Column<T> b, kept;
    BandColumns<Width, T> matrix;
    typename Method::Window window;
    T earlier[kMaxK], last_upper;
    typename Method::Tests tests;

    TSA_KERNEL_FN void load(int64_t i, Input& input) const {
      const int k = method.width.lower;
      TSA_UNROLL
      for (int j = 0; j <= 2 * k; ++j) input.row[j] = matrix.entry(i, j, k, m);
      input.b = b[i];
    }
    TSA_KERNEL_FN void step(int64_t i, const Input& input) {
      Lanes lanes;
      const int k = method.width.lower;
      typename Method::Step step;
      typename Method::Scratch scratch;
      T y;
      method.template factor<Transpose>(lanes, window, input.row, step, tests, scratch);
      method.template go_down<Transpose>(lanes, window, step, input.b, earlier, y);
      kept[i] = y;
      write_words(kept.plane(1), i, k, Transpose ? step.lower : step.upper);
      if (Transpose) kept.plane(1 + k)[i] = step.inverse_pivot;
      last_upper = step.upper[0];
      TSA_UNROLL
      for (int r = 0; r < k; ++r) {
        earlier[r] = r + 1 < k ? earlier[r + 1] : y;
        TSA_UNROLL
        for (int j = 0; j < k; ++j)
          window.upper[r][j] = r + 1 < k ? window.upper[r + 1][j] : step.upper[j];
      }
    }
  };

  struct Up {
    struct Input {
      T y, factors[kMaxK], inverse_pivot;
    };

    const Method method;
    const int64_t m;
    const Column<T> kept, x;
    T later[kMaxK];

    TSA_KERNEL_FN void load(int64_t done, Input& input) const {
      const int k = method.width.lower;
      const int64_t i = m - 1 - done;
      input.y = kept[i];
      if (Transpose) input.inverse_pivot = kept.plane(1 + k)[i];
      TSA_UNROLL
      for (int j = 0; j < k; ++j)
        input.factors[j] = kept.plane(Transpose ? k - j : 1 + j)
                               .read_if(!Transpose || j < done, Transpose ? i + 1 + j : i);
    }
    TSA_KERNEL_FN void step(int64_t done, const Input& input) {
      Lanes lanes;
      T unknown;
      method.template go_up<Transpose>(lanes, input.factors, input.inverse_pivot, input.y, later,
                                       unknown);
      x[m - 1 - done] = unknown;
      TSA_UNROLL
      for (int j = method.width.lower - 1; j >= 0; --j) later[j] = j > 0 ? later[j - 1] : unknown;
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    Lanes lanes;
    const Method method{width_of<Width>(args.systems.lower, args.systems.lower)};
    const int k = method.width.lower;
    const int64_t m = args.systems.m, count = args.systems.groups * args.systems.lanes;
    const Column<T> kept = Column<T>::in_workspace(args.workspace, m, k + 1 + Transpose);
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      const Place place = place_of(system, args.systems);
      Down down{method, m, Column<T>::of(args.b, place), kept};
      Method::start(lanes, down.tests);
      down.matrix.bind(args.bands, 2 * k, place);
      run_sweep<kRowsAhead<Width, T>>(down, m);

      bool is_accepted;
      typename Method::Scratch scratch;
      Method::judge(lanes, down.last_upper, down.tests, is_accepted, scratch);
      Column<T>::of(args.doubt, place)[0] = is_accepted ? T{} : T{1};
      if (!is_accepted) continue;
      Up up{method, m, kept, Column<T>::of(args.x, place)};
      run_sweep<kRowsAhead<Width, T>>(up, m);
    }
  }
};

void eliminate_systems(const SolveArgs& args, Grid grid) {
  with_width_and_type(args.systems, [&](auto width, auto* type) {
    using T = Pointee<decltype(type)>;
    args.transpose ? launch<EliminateSystems<decltype(width), T, true>>(args, grid)
                   : launch<EliminateSystems<decltype(width), T, false>>(args, grid);
  });
}

}  // namespace tsa::simt
