// Runs the jobs of portable/smoother_jobs.h with one series in each thread.
#include "csrc/simt/banded/kernels/sweeps.h"
// This must come second, because it uses the TSA_ macros that the include above defines.
#include "csrc/portable/smoother_jobs.h"

namespace tsa::simt {

using banded::SmootherJob;

template <class Job, int Order, class T>
struct SmoothSeries : Kernel<SmootherArgs> {
  using Lanes = ScalarLanes<T>;
  using Point = typename Job::Point;
  using Kept = typename Job::Kept;
  static constexpr int kWords = Job::kWords;
  static constexpr bool kHasForces = Job::kJob == SmootherJob::kResponse;

  // An array that may be absent.
  struct Optional {
    Column<T> column;
    bool exists;

    static TSA_KERNEL_FN Optional of(TSA_ARGUMENT Array& array, Place place) {
      return {Column<T>::of(array, place), array.address != 0};
    }
    TSA_KERNEL_FN T read(int64_t row, T if_absent) const {
      if (exists) if_absent = column[row];
      return if_absent;
    }
    TSA_KERNEL_FN void write(int64_t row, T value) const {
      if (exists) column[row] = value;
    }
  };

  struct Series {
    TSA_ARGUMENT Args& args;
    const Place place;
    const Column<T> workspace;
    const banded::SmootherOptions options;
    Job job;

    // The compiler drops the loads that a sweep does not use.
    TSA_KERNEL_FN void read(int64_t i, Point& point) const {
      point.y = Column<T>::of(args.y, place)[i];
      point.lam = Column<T>::of(args.lam, place)[i];
      point.weight = Optional::of(args.weights, place).read(i, 1);
      TSA_UNROLL
      for (int k = 0; k < Order; ++k)
        point.spans[k] = Optional::of(args.spans[k], place).read(i, 1);
      if (kHasForces) point.force = Optional::of(args.force, place).read(i, 0);
      if (kHasForces) point.pull = Optional::of(args.pull, place).read(i, 0);
    }
  };

  struct Measure {
    using Input = Point;
    const Series& series;
    T largest;

    TSA_KERNEL_FN void load(int64_t i, Point& point) const { series.read(i, point); }
    TSA_KERNEL_FN void step(int64_t, const Point& point) {
      Lanes lanes;
      typename Job::Scratch scratch;
      Job::Filter::measure(lanes, largest, point, scratch);
    }
  };

  struct Down {
    using Input = Point;
    Series& series;

    TSA_KERNEL_FN void load(int64_t i, Point& point) const { series.read(i, point); }
    TSA_KERNEL_FN void step(int64_t i, const Point& point) {
      Lanes lanes;
      typename Job::Scratch scratch;
      Kept kept;
      series.job.down(lanes, point, kept, scratch, series.options);
      write_words(series.workspace, i, kWords, reinterpret_cast<const T*>(&kept));
    }
  };

  struct Up {
    struct Input {
      Point point;
      Kept kept;
    };
    Series& series;
    const int64_t last;

    TSA_KERNEL_FN void load(int64_t done, Input& input) const {
      series.read(last - done, input.point);
      read_words(series.workspace, last - done, kWords, reinterpret_cast<T*>(&input.kept));
    }
    TSA_KERNEL_FN void step(int64_t done, const Input& input) {
      Lanes lanes;
      typename Job::Scratch scratch;
      T outputs[banded::kSmootherOutputs] = {};
      series.job.up(lanes, input.point, input.kept, outputs, scratch, series.options);
      TSA_UNROLL
      for (int j = 0; j < (kHasForces ? banded::kSmootherOutputs : 1); ++j)
        Optional::of(series.args.outputs[j], series.place).write(last - done, outputs[j]);
    }
  };

  static TSA_KERNEL_FN void run(TSA_ARGUMENT Args& args, TSA_SHARED Shared*) {
    Lanes lanes;
    const int64_t m = args.systems.m, count = args.systems.groups * args.systems.lanes;
    const banded::SmootherOptions options{sizeof(T) == sizeof(float) && m > banded::kLongSeries,
                                          /*is_scaled=*/true, args.job == SmootherJob::kGradients,
                                          args.outputs[1].address != 0};
    for (int64_t index = thread_in_grid(); index < count; index += threads_in_grid()) {
      Series series{args, place_of(index, args.systems),
                    Column<T>::in_workspace(args.workspace, m, kWords), options};
      Measure measure{series, 0};
      run_sweep<4>(measure, m);
      series.job.start(lanes, measure.largest);
      Down down{series};
      run_sweep<1>(down, m);

      typename Job::Scratch scratch;
      series.job.turn(lanes, scratch);
      if constexpr (kWords > 0) {
        Up up{series, m - 1};
        run_sweep<kHasForces || Order == 3 ? 1 : 2>(up, m);
      }
      T total = 0;
      series.job.total(lanes, total, scratch);
      Optional::of(args.total, series.place).write(0, total);
    }
  }
};

template <int Order, class T>
void smooth_at_order(const SmootherArgs& args, Grid grid) {
  using Lanes = ScalarLanes<T>;
  if (args.order < Order) {
    if constexpr (Order > 1) smooth_at_order<Order - 1, T>(args, grid);
  } else if (args.job == SmootherJob::kValues) {
    launch<SmoothSeries<banded::SmoothedValues<Order, Lanes>, Order, T>>(args, grid);
  } else if (args.job == SmootherJob::kScore) {
    launch<SmoothSeries<banded::SmootherScore<Order, Lanes>, Order, T>>(args, grid);
  } else {
    launch<SmoothSeries<banded::SmootherResponse<Order, Lanes>, Order, T>>(args, grid);
  }
}

void smooth_series(const SmootherArgs& args, Grid grid) {
  with_compute_type(args.systems.dtype, [&](auto* type) {
    using T = Pointee<decltype(type)>;
    if constexpr (std::is_floating_point_v<T>) smooth_at_order<banded::kMaxOrder, T>(args, grid);
  });
}

}  // namespace tsa::simt
