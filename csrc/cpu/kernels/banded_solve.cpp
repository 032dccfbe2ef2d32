// Banded solves with one system per SIMD lane. A thread sweeps down a tile of systems, keeping the
// factor in its own reused buffer, and straight back up while that is still in cache. A tile is
// several vectors wide: their recurrences overlap in the pipeline, and rows stream from memory.
#include "csrc/cpu/banded_kernels.h"
#include "csrc/cpu/kernels/banded_tiles.h"
#include "csrc/portable/banded_refinement.h"

namespace tsa::cpu {
namespace {

constexpr int64_t kMaxTileRowBytes = 1024;
// Long systems get narrower tiles, so that the factor stays in the last-level cache.
constexpr int64_t kMaxFactorBytes = 6 << 20;
constexpr int64_t kPrefetchRows = 4;

template <int K, class Scalar, bool Transpose>
class TileSolver {
  using Lanes = SimdLanes<Scalar>;
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Number = typename Lanes::Number;
  using Qr = banded::GivensQr<K, Lanes>;
  using Refinement = banded::Refinement<Lanes>;
  using Rows = TileRows<Scalar>;
  using Vector = banded::Vector;

  static constexpr int kBands = Qr::kBands;
  static constexpr int64_t kWidth = Lanes::kWidth;
  static constexpr int64_t kMaxLanes = kMaxTileRowBytes / sizeof(Scalar);
  static constexpr int64_t kMaxVectors = kMaxLanes / kWidth;
  static constexpr int kKept = banded::kFactorWords<K, Transpose>;
  static constexpr std::array<Scalar, kMaxLanes> kZeros{};

 public:
  static void solve(const BatchLayout& layout) {
    const int64_t fitting = kMaxFactorBytes / (layout.m * kKept * sizeof(Value));
    for_each_tile<kWidth>(layout, std::clamp<int64_t>(fitting, 2, kMaxVectors),
                          [&](const Tile<kWidth>& largest) { return TileSolver(layout, largest); });
  }

  void operator()(const Tile<kWidth>& tile) {
    tile_ = tile;
    for (int j = 0; j < kBands; ++j) bind(bands_[j], j);
    bind(b_, kBands);
    bind(x_, kBands + 1);
    Lanes lanes;
    for (int64_t v = 0; v < tile.vectors(); ++v) Refinement::start(lanes, states_.get()[v].checks);
    Refinement::solve(*this);
  }

 private:
  friend Refinement;

  struct State {
    typename Qr::Window window;
    typename Qr::Carry carry;
    typename Refinement::State checks;
  };

  TileSolver(const BatchLayout& layout, const Tile<kWidth>& largest)
      : layout_(layout),
        m_(layout.m),
        largest_(largest),
        kept_((m_ + K) * kKept * largest.vectors()),
        states_(largest.vectors()) {}

  void bind(Rows& rows, int operand) {
    rows.bind(layout_.at(operand, tile_.group, tile_.first_lane), m_, tile_);
  }

  Rows& rows_of(Vector vector) {
    if (vector == Vector::kB || vector == Vector::kX) return vector == Vector::kB ? b_ : x_;
    // Most calls never get here, so they do not allocate for it.
    const Tile<kWidth> padded{0, 0, largest_.padded_lanes()};
    if (!spare_.get()) {
      spare_ = Buffer<Scalar>(2 * m_ * padded.lanes);
      constexpr at::ScalarType dtype = c10::CppTypeToScalarType<Scalar>::value;
      solution_.bind({spare_.get(), dtype, padded.lanes, 0, 1}, m_, padded);
      correction_.bind({spare_.get() + m_ * padded.lanes, dtype, padded.lanes, 0, 1}, m_, padded);
    }
    return vector == Vector::kSolution ? solution_ : correction_;
  }

  bool is_row(int64_t row) const { return row >= 0 && row < m_; }

  // A[row, row + band - K], with zeros outside the matrix.
  const Scalar* entries(int64_t row, int band) {
    return is_row(row) && is_row(row + band - K) ? bands_[band].read(row) : kZeros.data();
  }

  __attribute__((noinline)) void sweep_down(Vector vector) {
    Rows& rhs = rows_of(vector);
    Lanes lanes;
    const Tile<kWidth> tile = tile_;
    const int64_t vectors = tile.vectors();
    State* const states = states_.get();
    for (int64_t v = 0; v < vectors; ++v) {
      Qr::start(lanes, states[v].window);
      Qr::start(lanes, states[v].carry);
    }

    // One distance for all operands saves registers; they nearly always share their strides.
    int64_t ahead = 0;
    for (const Rows& band : bands_) ahead = std::max(ahead, band.distance(kPrefetchRows));
    const int64_t last_lane = tile.lane_of(vectors - 1);
    Value* kept = kept_.get();
    for (int64_t t = 0; t < m_ + K; ++t) {
      const int64_t rhs_row = Transpose ? t - K : t;
      const Scalar* sources[kBands + 1];
      TSA_UNROLL
      for (int j = 0; j <= kBands; ++j) {
        sources[j] = j < kBands        ? entries(t, j)
                     : is_row(rhs_row) ? rhs.read(rhs_row)
                                       : kZeros.data();
      }
      const bool is_real_row = t < m_;
      // This sweep has time to spare for fetching the lines that the next one writes.
      const Scalar* target = x_.place_of(std::min(t, m_ - 1));

      const auto load_row = [&](int64_t lane) TSA_INLINE {
        std::array<Value, kBands> row;
        TSA_UNROLL
        for (int j = 0; j < kBands; ++j) row[j] = Lanes::load(sources[j] + lane);
        return row;
      };
      const auto find_step = [&](State& state, int64_t lane) TSA_INLINE {
        typename Qr::Step step;
        typename Qr::Scratch scratch;
        Qr::find_step(lanes, step, state.window, load_row(lane).data(), state.checks.least_size,
                      scratch);
        if (is_real_row) Refinement::observe(lanes, state.checks, step);
        return step;
      };
      const auto apply = [&](State& state, const typename Qr::Step& step, int64_t lane) TSA_INLINE {
        TSA_UNROLL
        for (int j = 0; j <= kBands; ++j) __builtin_prefetch(sources[j] + lane + ahead, 0, 2);
        __builtin_prefetch(target + lane, /*write=*/1);
        const Value b = Lanes::load(sources[kBands] + lane);
        Value upper[2 * K], y;
        typename Qr::Scratch scratch;
        Qr::apply_to_matrix(lanes, state.window, step, load_row(lane).data(), upper, scratch);
        if constexpr (Transpose) {
          Qr::forward_substitute(lanes, state.carry, step, upper, b, y);
          TSA_UNROLL
          for (int i = 0; i < K; ++i) kept[1 + i] = step.cos[i], kept[1 + K + i] = step.sin[i];
          kept[1 + 2 * K] = Lanes::as_value(step.scale);
        } else {
          Qr::rotate_rhs(lanes, state.carry, step, b, y, scratch);
          TSA_UNROLL
          for (int j = 0; j < 2 * K; ++j) kept[1 + j] = upper[j];
        }
        kept[0] = y;
        kept += kKept;
      };

      // Each vector's roots and divisions are under way while the one before it is rotated.
      typename Qr::Step step = find_step(states[0], 0);
      int64_t lane = 0;
      State* state = states;
      for (; lane < last_lane; ++state) {
        const int64_t next_lane = std::min(lane + kWidth, last_lane);
        const typename Qr::Step next = find_step(state[1], next_lane);
        apply(*state, step, lane);
        step = next;
        lane = next_lane;
      }
      apply(*state, step, lane);
    }
  }

  __attribute__((noinline)) void sweep_up(Vector vector) {
    Rows& solution = rows_of(vector);
    Lanes lanes;
    const Tile<kWidth> tile = tile_;
    const int64_t vectors = tile.vectors();
    State* const states = states_.get();
    for (int64_t v = 0; v < vectors; ++v) Qr::start(lanes, states[v].carry);

    const int64_t last_lane = tile.lane_of(vectors - 1);
    alignas(64) Scalar discarded[kMaxLanes];
    for (int64_t t = m_ + K - 1; t >= (Transpose ? 0 : K); --t) {
      const int64_t row = Transpose ? t : t - K;
      Scalar* const target = is_row(row) ? solution.write(row) : discarded;
      const Scalar* upcoming = target - solution.distance(kPrefetchRows);
      for (int64_t v = vectors - 1; v >= 0; --v) {
        const Value* kept = kept_.get() + (t * vectors + v) * kKept;
        const int64_t lane = std::min(v * kWidth, last_lane);
        __builtin_prefetch(upcoming + lane, /*write=*/1);
        Value x = kept[0];
        if constexpr (Transpose) {
          Value y = x;
          Qr::unrotate(lanes, states[v].carry, kept + 1, kept + 1 + K,
                       *reinterpret_cast<const Real*>(kept + 1 + 2 * K), y, x);
        } else {
          Qr::back_substitute(lanes, states[v].carry, kept + 1, x);
        }
        Lanes::store(target + lane, x);
      }
    }
    solution.flush();
  }

  bool decide(banded::Decision decision) {
    Lanes lanes;
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      Real doubtful, scratch;
      Refinement::decide(lanes, decision, states_.get()[v].checks, doubtful, scratch);
      (doubtful & Real(1)).store(doubtful_ + tile_.lane_of(v));
    }
    int any = 0;
    for (int64_t lane = 0; lane < tile_.lanes; ++lane) any |= doubtful_[lane] != 0;
    return any;
  }

  void measure() {
    Lanes lanes;
    const Tile<kWidth> tile = tile_;
    for (int64_t i = 0; i < m_; ++i) {
      const Scalar *matrix[kBands], *unknowns[kBands], *b = b_.read(i);
      Scalar* residuals = correction_.write(i);
      for (int j = 0; j < kBands; ++j) {
        const int64_t column = i + j - K;
        matrix[j] = Transpose ? entries(column, 2 * K - j) : entries(i, j);
        unknowns[j] = is_row(column) ? solution_.read(column) : kZeros.data();
      }
      for (int64_t v = 0; v < tile.vectors(); ++v) {
        const int64_t lane = tile.lane_of(v);
        Value row[kBands], x[kBands], residual;
        TSA_UNROLL
        for (int j = 0; j < kBands; ++j) {
          row[j] = Lanes::load(matrix[j] + lane);
          x[j] = Lanes::load(unknowns[j] + lane);
        }
        typename Refinement::Scratch scratch;
        Refinement::residual(lanes, states_.get()[v].checks, Lanes::load(b + lane), row, x,
                             residual, scratch);
        Lanes::store(residuals + lane, residual);
      }
    }
  }

  void update(bool restart) {
    for (int64_t row = 0; row < m_; ++row) {
      Scalar* x = solution_.write(row);
      const Scalar* change = correction_.read(row);
      for (int64_t lane = 0; lane < tile_.lanes; ++lane) {
        if (doubtful_[lane] != 0) x[lane] = restart ? change[lane] : x[lane] + change[lane];
      }
    }
  }

  void deliver() {
    for (int64_t row = 0; row < m_; ++row) {
      std::copy_n(solution_.read(row), tile_.lanes, x_.write(row));
    }
    x_.flush();
  }

  const BatchLayout& layout_;
  const int64_t m_;
  const Tile<kWidth> largest_;
  Tile<kWidth> tile_;
  Rows bands_[kBands], b_, x_, solution_, correction_;
  Buffer<Value> kept_;
  Buffer<State> states_;
  Buffer<Scalar> spare_;
  Number doubtful_[kMaxLanes];
};

}  // namespace

template <>
void solve_pentadiagonal<Isa::CPU_CAPABILITY>(const BatchLayout& layout, bool transpose) {
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    transpose ? TileSolver<2, Scalar, true>::solve(layout)
              : TileSolver<2, Scalar, false>::solve(layout);
  });
}

}  // namespace tsa::cpu
