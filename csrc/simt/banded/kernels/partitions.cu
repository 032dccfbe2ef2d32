// The two sweeps of portable/banded_partition.h, with one partition per thread.
#include "csrc/simt/banded/kernels/sweeps.h"
// This must come second, because it uses the TSA_ macros that the include above defines.
#include "csrc/portable/banded_partition.h"

namespace tsa::simt {

// What both sweeps do on the way down. `Separator` is 0 where the width is not fixed.
template <class Width, int Separator, class T>
struct PartitionRows {
  using Lanes = ScalarLanes<T>;
  using Qr = banded::GivensQr<Width, Lanes>;
  using Refinement = banded::Refinement<Lanes>;

  static constexpr int kMaxLower = Width::kMaxLower, kMaxSeparator = Separator ? Separator : 8;
  static constexpr int kAhead = kRowsAhead<Width, T> / 2;

  struct Input {
    T row[kMaxLower + 1], b;
  };

  TSA_ARGUMENT PartitionArgs& args;
  const Place place;
  Qr qr;
  int64_t rows;
  BandColumns<Width, T> matrix;
  Column<T> b;
  Rotations<Width, T> rotations;
  typename Refinement::State checks;

  TSA_KERNEL_FN int lower() const { return qr.width.lower; }
  TSA_KERNEL_FN int separator() const { return Separator ? Separator : args.separator; }
  TSA_KERNEL_FN banded::Partition<Width, Lanes> partition() const { return {qr, separator()}; }
  TSA_KERNEL_FN int64_t steps() const { return rows + lower() - separator(); }

  TSA_KERNEL_FN void start() {
    Lanes lanes;
    qr = {width_of<Width>(args.systems.lower, 0)};
    rows = args.systems.m;
    matrix.bind(args.bands, lower(), place);
    b = Column<T>::of(args.b, place);
    qr.start(lanes, rotations.window);
    Refinement::start(lanes, checks);
  }

  TSA_KERNEL_FN void load(int64_t t, Input& input) const {
    TSA_UNROLL
    for (int j = 0; j <= lower(); ++j) input.row[j] = matrix.bands[j].read_if(t < rows, t);
    input.b = b.read_if(t < rows, t);
  }

  // Takes in row t as Rotations::take does, and puts its entries in the left separator in `spikes`.
  TSA_KERNEL_FN void take(int64_t t, const Input& input, T* spikes, typename Qr::Step& step,
                          T* upper) {
    T own[kMaxLower + 1];
    TSA_UNROLL
    for (int j = 0; j <= lower(); ++j)
      own[j] = j >= partition().first_own_band(t) ? input.row[j] : T{};
    checks.least_size = Qr::Limits::kSmallest;
    TSA_UNROLL
    for (int column = 0; column < separator(); ++column) {
      spikes[column] = T{};
      const int band = partition().band_of_spike(t, column);
      if (band < 0) continue;
      // Read from memory again: indexing `input.row` at run time would force it out of registers.
      spikes[column] = Column<T>::of(args.bands[band], place)[t];
      typename Lanes::Real size;
      Lanes::magnitude(size, spikes[column]);
      Lanes::max(checks.least_size, checks.least_size, size);
    }
    rotations.take(qr, checks, own, t < rows, step, upper);
  }
};

template <class Width, int Separator, class T>
struct ReducePartitions : Kernel<PartitionArgs> {
  using Rows = PartitionRows<Width, Separator, T>;
  using Lanes = typename Rows::Lanes;
  using Qr = typename Rows::Qr;

  struct Down : Rows {
    typename Qr::Carry spikes[Rows::kMaxSeparator], rhs;

    TSA_KERNEL_FN void step(int64_t t, const typename Rows::Input& input) {
      Lanes lanes;
      typename Qr::Step step;
      typename Qr::Scratch scratch;
      T entries[Rows::kMaxSeparator], upper[Width::kMaxSpan], y;
      this->take(t, input, entries, step, upper);
      TSA_UNROLL
      for (int column = 0; column < this->separator(); ++column)
        this->qr.rotate_rhs(lanes, spikes[column], step, entries[column], y, scratch);
      this->qr.rotate_rhs(lanes, rhs, step, input.b, y, scratch);
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int64_t count = args.systems.groups * args.systems.lanes;
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      const Place place = place_of(system, args.systems);
      Down down{{args, place}};
      down.start();
      run_sweep<Rows::kAhead>(down, down.steps());

      TSA_UNROLL
      for (int row = 0; row < down.separator(); ++row) {
        TSA_UNROLL
        for (int column = 0; column < 2 * down.separator(); ++column) {
          const T* entry =
              down.partition().reduced_entry(down.rotations.window, down.spikes, row, column);
          Column<T>::of(args.reduced_rows, place).plane(column)[row] = entry ? *entry : T{};
        }
        Column<T>::of(args.reduced_b, place)[row] = down.rhs.entries[row];
      }
      Lanes lanes;
      bool is_doubtful;
      typename Lanes::Real scratch;
      Rows::Refinement::decide(lanes, banded::Decision::kSuspect, down.checks, is_doubtful,
                               scratch);
      Column<T>::of(args.doubt, place)[0] = T{down.checks.doubt};
    }
  }
};

// Row i of the workspace holds y[i], and then row i of U.
template <class Width, int Separator, class T>
struct ExpandPartitions : Kernel<PartitionArgs> {
  using Rows = PartitionRows<Width, Separator, T>;
  using Lanes = typename Rows::Lanes;
  using Qr = typename Rows::Qr;

  struct Down : Rows {
    Column<T> kept;
    T left[Rows::kMaxSeparator];
    typename Qr::Carry rhs;

    TSA_KERNEL_FN void step(int64_t t, const typename Rows::Input& input) {
      Lanes lanes;
      typename Qr::Step step;
      typename Qr::Scratch scratch;
      T entries[Rows::kMaxSeparator], upper[Width::kMaxSpan], b = input.b, y;
      this->take(t, input, entries, step, upper);
      const int64_t row = t - this->lower();
      TSA_UNROLL
      for (int column = 0; column < this->separator(); ++column) {
        if (row < 0) Lanes::sub_product(b, entries[column], left[column]);
      }
      this->qr.rotate_rhs(lanes, rhs, step, b, y, scratch);
      if (row < 0) return;
      kept[row] = y;
      write_words(kept.plane(1), row, this->lower(), upper);
    }
  };

  struct Up {
    struct Input {
      T y, upper[Width::kMaxSpan];
    };

    const Qr qr;
    const int64_t last_row;
    Column<T> kept, x;
    typename Qr::Carry carry;

    TSA_KERNEL_FN void load(int64_t done, Input& input) const {
      input.y = kept[last_row - done];
      read_words(kept.plane(1), last_row - done, qr.span(), input.upper);
    }
    TSA_KERNEL_FN void step(int64_t done, const Input& input) {
      Lanes lanes;
      T unknown = input.y;
      qr.back_substitute(lanes, carry, input.upper, unknown);
      x[last_row - done] = unknown;
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    const int64_t count = args.systems.groups * args.systems.lanes;
    for (int64_t system = thread_in_grid(); system < count; system += threads_in_grid()) {
      const Place place = place_of(system, args.systems);
      const Column<T> known = Column<T>::of(args.separators, place);
      Down down{{args, place}};
      down.start();
      const int separator = down.separator();
      down.kept =
          Column<T>::in_workspace(args.workspace, down.rows, down.lower() + kExtraPartitionWords);
      TSA_UNROLL
      for (int i = 0; i < separator; ++i) down.left[i] = known[i];
      run_sweep<Rows::kAhead>(down, down.steps());

      const int64_t unknowns = down.rows - separator;
      Up up{down.qr, unknowns - 1, down.kept, Column<T>::of(args.x, place)};
      TSA_UNROLL
      for (int i = 0; i < separator; ++i) {
        up.carry.entries[i] = known[separator + i];
        up.x[unknowns + i] = up.carry.entries[i];
      }
      run_sweep<kRowsAhead<Width, T>>(up, unknowns);
    }
  }
};

template <template <class, int, class> class Sweep>
void launch_sweep(const PartitionArgs& args, Grid grid) {
  using banded::FixedWidth;
  const int lower = args.systems.lower;
  with_compute_type(args.systems.dtype, [&](auto* type) {
    using T = Pointee<decltype(type)>;
    if constexpr (std::is_floating_point_v<T>) {
      if (is_narrow_partition(lower, args.separator)) {
        if (lower == 2) return launch<Sweep<FixedWidth<2, 0>, 2, T>>(args, grid);
        if (lower == 3) return launch<Sweep<FixedWidth<3, 0>, 2, T>>(args, grid);
        if (lower == 4) return launch<Sweep<FixedWidth<4, 0>, 4, T>>(args, grid);
        return launch<Sweep<FixedWidth<7, 0>, 4, T>>(args, grid);
      }
    }
    if constexpr (kHasDeepStack) {
      constexpr int kMaxLower = PartitionArgs::kMaxLower;
      launch<Sweep<WidthUpTo<kMaxLower, kMaxLower>, 0, T>>(args, grid);
    }
  });
}

void reduce_partitions(const PartitionArgs& args, Grid grid) {
  launch_sweep<ReducePartitions>(args, grid);
}

void expand_partitions(const PartitionArgs& args, Grid grid) {
  launch_sweep<ExpandPartitions>(args, grid);
}

}  // namespace tsa::simt
