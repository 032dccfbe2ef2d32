// Runs the jobs of portable/smoother_jobs.h with one series in each SIMD lane, always in float64.
#include <span>

#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/kernels/double_lanes.h"
#include "csrc/cpu/banded/kernels/tiles.h"
#include "csrc/cpu/tuning.h"
#include "csrc/portable/smoother_jobs.h"

namespace tsa::cpu {
namespace {

using banded::SmootherJob;

// One operand of a tile, which may be absent, and may have one row for all points.
template <class Scalar>
class SeriesRows {
 public:
  // An absent input reads as `number`, and what is written to an absent output goes nowhere.
  void make_absent(Scalar number, int64_t lanes) {
    std::fill_n(spare_, lanes, number);
    only_row_ = spare_;
  }

  void bind(const SmootherLayout& layout, int operand, const Tile<tuning::kSmootherUnit>& tile) {
    const int index = layout.indices[operand];
    if (index < 0) return;
    const Strided strided = layout.batch.at(index, tile.group, tile.first_lane);
    const bool is_output = operand >= SmootherLayout::kOutputs;
    const bool has_one_row =
        is_output ? operand == SmootherLayout::kTotal : strided.row_stride == 0;
    rows_.bind(strided, has_one_row ? 1 : layout.batch.m, {.lanes = tile.lanes});
    only_row_ = has_one_row && !is_output ? rows_.read(0) : nullptr;
  }

  TSA_KERNEL_FN const Scalar* read(int64_t i) { return only_row_ ? only_row_ : rows_.read(i); }
  TSA_KERNEL_FN Scalar* write(int64_t i) { return only_row_ ? spare_ : rows_.write(i); }
  int64_t distance(int64_t rows) const { return only_row_ ? 0 : rows_.distance(rows); }
  void flush() {
    if (!only_row_) rows_.flush();
  }

 private:
  TileRows<Scalar> rows_;
  const Scalar* only_row_;
  Scalar spare_[tuning::kMaxSmootherLanes];
};

template <template <int, class> class JobOf, int Order, class Scalar>
class TileSmoother {
  using Lanes = DoubleLanes;
  using Value = Lanes::Value;
  using Job = JobOf<Order, Lanes>;
  using Operand = SmootherLayout::Operand;
  static constexpr int64_t kWidth = Lanes::kWidth;
  static constexpr int kWords = Job::kWords;
  static constexpr bool kHasForces = Job::kJob == SmootherJob::kResponse;
  static constexpr int kOutputs = kHasForces ? banded::kSmootherOutputs : 1;
  // float32 inputs need no scaling, since all that they can hold is far inside the range of
  // float64.
  static constexpr bool kIsScaled = std::is_same_v<Scalar, double>;

 public:
  TileSmoother(const SmootherLayout& layout, int64_t most_lanes, std::atomic<bool>& is_valid)
      : layout_(layout),
        m_(layout.batch.m),
        is_valid_(is_valid),
        // With fewer series than a vector holds, words are stored without padding. Each store runs
        // on into the next word, which is written afterwards.
        word_pitch_(lesser(most_lanes, kWidth)),
        kept_(m_ * at::divup(most_lanes, kWidth) * kWords * word_pitch_ + kWidth) {
    for (int operand = 0; operand < Operand::kOperands; ++operand) {
      const bool is_force = operand == Operand::kForce || operand == Operand::kPull;
      operands_[operand].make_absent(is_force ? 0 : 1, std::max(most_lanes, kWidth));
    }
  }

  void operator()(const Tile<tuning::kSmootherUnit>& tile) {
    tile_.lanes = tile.lanes;
    for (int operand = 0; operand < Operand::kOperands; ++operand)
      operands_[operand].bind(layout_, operand, tile);
    start();
    sweep_down();
    Lanes lanes;
    typename Job::Scratch scratch;
    Value least{};
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      jobs_[v].turn(lanes, scratch);
      lanes.min(least, least, jobs_[v].filter.least_input);
    }
    if (reduce_lanes<double>(least) < 0) is_valid_ = false;
    if constexpr (kWords > 0) sweep_up();
    Scalar* const totals = operands_[Operand::kTotal].write(0);
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      Value total{};
      jobs_[v].total(lanes, total, scratch);
      Lanes::store(totals + tile_.lane_of(v), total);
    }
    for (int output = Operand::kOutputs; output < Operand::kOperands; ++output)
      operands_[output].flush();
  }

 private:
  // Calls `visit(job, point, outputs, words)` on every point, where `words` is the job's workspace.
  // Only the inputs that `Reads` accepts are loaded.
  template <bool IsUp, auto Reads, class Visit>
  TSA_KERNEL_FN void for_each_point(const Visit& visit) {
    constexpr int kUsed = Operand::kOutputs + (IsUp ? kOutputs : 0);
    constexpr int kStreamed = IsUp ? Operand::kOutputs : Operand::kY;
    const Tile<kWidth> tile = tile_;
    const int64_t vectors = tile.vectors(), vector_words = kWords * word_pitch_;
    const int64_t ahead = operands_[kStreamed].distance(IsUp ? -tuning::kSmootherPrefetchRows
                                                             : tuning::kSmootherPrefetchRows),
                  weights_ahead =
                      operands_[Operand::kWeights].distance(tuning::kSmootherPrefetchRows);
    for (int64_t done = 0; done < m_; ++done) {
      stop_if_interrupted<4096>(done);
      const int64_t i = IsUp ? m_ - 1 - done : done;
      Scalar* rows[kUsed];
      TSA_UNROLL
      for (int j = 0; j < kUsed; ++j) {
        if (j >= Operand::kOutputs) rows[j] = operands_[j].write(i);
        if (j < Operand::kOutputs && Reads(j)) rows[j] = const_cast<Scalar*>(operands_[j].read(i));
      }
      double* words = kept_.get() + i * vectors * vector_words;
      for (int64_t v = 0; v < vectors; ++v, words += vector_words) {
        const int64_t lane = tile.lane_of(v);
        const auto input = [&](int j) TSA_INLINE {
          return Reads(j) ? Lanes::load(rows[j] + lane) : Value{};
        };
        typename Job::Point point{input(Operand::kY),     input(Operand::kWeights),
                                  input(Operand::kLam),   {},
                                  input(Operand::kForce), input(Operand::kPull)};
        TSA_UNROLL
        for (int k = 0; k < Order; ++k) point.spans[k] = input(Operand::kSpans + k);
        __builtin_prefetch(rows[kStreamed] + lane + ahead, IsUp);
        if (!IsUp) __builtin_prefetch(rows[Operand::kWeights] + lane + weights_ahead);

        Value outputs[banded::kSmootherOutputs] = {};
        visit(jobs_[v], point, outputs, words);
        TSA_UNROLL
        for (int j = Operand::kOutputs; j < kUsed; ++j)
          Lanes::store(rows[j] + lane, outputs[j - Operand::kOutputs]);
      }
    }
  }

  static constexpr bool is_sample(int operand) { return operand < Operand::kSpans; }
  static constexpr bool is_span(int operand) {
    return !is_sample(operand) && operand < Operand::kSpans + Order;
  }
  static constexpr bool is_input(int operand) {
    return is_sample(operand) || is_span(operand) || (kHasForces && operand >= Operand::kForce);
  }

  void start() {
    Lanes lanes;
    const std::span jobs(jobs_, tile_.vectors());
    // Until a job starts, its `scale` is unused, so it holds the largest weight or lam meanwhile.
    for (Job& job : jobs)
      lanes.fill(job.filter.scale, kIsScaled ? 0 : banded::WeightRange<double>::kTop);
    if constexpr (kIsScaled) {
      for_each_point<false, is_sample>(
          [&](Job& job, const auto& point, Value*, double*) TSA_INLINE {
            typename Job::Scratch scratch;
            Job::Filter::measure(lanes, job.filter.scale, point, scratch);
          });
    }
    for (Job& job : jobs) job.start(lanes, job.filter.scale);
  }

  void sweep_down() {
    Lanes lanes;
    const int64_t pitch = word_pitch_;
    for_each_point<false, is_input>(
        [&](Job& job, const auto& point, Value*, double* words) TSA_INLINE {
          typename Job::Scratch scratch;
          typename Job::Kept kept;
          job.down(lanes, point, kept, scratch, {.is_scaled = kIsScaled});
          TSA_UNROLL
          for (int word = 0; word < kWords; ++word)
            Lanes::store(words + word * pitch, reinterpret_cast<const Value*>(&kept)[word]);
        });
  }

  void sweep_up() {
    Lanes lanes;
    const int64_t pitch = word_pitch_, words_ahead = 4 * tile_.vectors() * kWords * pitch;
    const banded::SmootherOptions options{
        .is_scaled = kIsScaled,
        .wants_gradients = layout_.job == SmootherJob::kGradients,
        .wants_weights_gradient = layout_.indices[Operand::kOutputs + 1] >= 0};
    for_each_point<true, kHasForces ? is_sample : is_span>(
        [&](Job& job, const auto& point, Value* outputs, double* words) TSA_INLINE {
          typename Job::Scratch scratch;
          typename Job::Kept kept;
          TSA_UNROLL
          for (int word = 0; word < kWords; ++word) {
            reinterpret_cast<Value*>(&kept)[word] = Lanes::load(words + word * pitch);
            if (kHasForces) __builtin_prefetch(words + word * pitch - words_ahead);
          }
          job.up(lanes, point, kept, outputs, scratch, options);
        });
  }

  const SmootherLayout& layout_;
  const int64_t m_;
  std::atomic<bool>& is_valid_;
  const int64_t word_pitch_;
  const Buffer<double> kept_;
  Tile<kWidth> tile_;
  Job jobs_[tuning::kMaxSmootherLanes / kWidth];
  SeriesRows<Scalar> operands_[Operand::kOperands];
};

template <template <int, class> class Job, int Order, class Scalar>
bool smooth_tiles(const SmootherLayout& layout) {
  // What a tile keeps between its sweeps should stay in the cache, but a tile of few series cannot
  // hide the latency of the recurrence.
  const int64_t m = layout.batch.m;
  const int64_t lane_bytes = sizeof(double) * m * banded::kept_words(layout.job, Order) + 1;
  const bool keeps_little = layout.job == SmootherJob::kValues;
  const int64_t least = keeps_little || 16 * lane_bytes < tuning::kSmootherKeptBytes ? 16 : 8;
  const int64_t fitting =
      (keeps_little ? tuning::kSmootherKeptBytes : tuning::kSmootherGradientKeptBytes) /
          lane_bytes &
      -16;
  const int64_t lanes = std::clamp(fitting, least, tuning::kMaxSmootherLanes);
  std::atomic<bool> is_valid = true;
  for_each_tile<tuning::kSmootherUnit>(
      layout.batch, lanes / tuning::kSmootherUnit, m / 4, [&](const auto& largest) {
        return TileSmoother<Job, Order, Scalar>(layout, largest.lanes, is_valid);
      });
  return is_valid;
}

template <int Order, class Scalar>
bool smooth_at_order(const SmootherLayout& layout) {
  if constexpr (Order > 1) {
    if (layout.order < Order) return smooth_at_order<Order - 1, Scalar>(layout);
  }
  switch (layout.job) {
    case SmootherJob::kValues:
      return smooth_tiles<banded::SmoothedValues, Order, Scalar>(layout);
    case SmootherJob::kScore:
      return smooth_tiles<banded::SmootherScore, Order, Scalar>(layout);
    default:
      return smooth_tiles<banded::SmootherResponse, Order, Scalar>(layout);
  }
}

}  // namespace

template <>
bool smooth<Isa::CPU_CAPABILITY>(const SmootherLayout& layout) {
  return AT_DISPATCH_FLOATING_TYPES(layout.batch.dtype, "whittaker", [&] {
    return smooth_at_order<banded::kMaxOrder, scalar_t>(layout);
  });
}

}  // namespace tsa::cpu
