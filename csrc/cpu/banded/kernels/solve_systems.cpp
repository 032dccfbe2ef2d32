// Banded solves with one system per SIMD lane. A thread sweeps down a tile of systems, keeping the
// factor in its own reused buffer, and straight back up while that is still in cache. A tile is
// several vectors wide: their recurrences overlap in the pipeline, and rows stream from memory.
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/kernels/steps.h"
#include "csrc/cpu/tuning.h"

namespace tsa::cpu {
namespace {

template <class Width, class Scalar>
class TileSolver {
  using Steps = TileSteps<Width, Scalar>;
  using Lanes = typename Steps::Lanes;
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Qr = typename Steps::Qr;
  using Refinement = typename Steps::Refinement;
  using Rows = typename Steps::Rows;
  using Vector = banded::Vector;
  using Words = banded::FactorWords;

  static constexpr int64_t kWidth = Lanes::kWidth;

 public:
  static void solve(const BatchLayout& layout, Width width, bool transpose, int64_t plane_stride) {
    const int64_t kept_words = layout.m * (plane_stride ? 1 : 2 * width.lower + 2);
    // When threads split the lanes of a row of x, they contend for the cache lines at their border.
    // If all lanes share a stored factor, a row is so little work that this can cost more than a
    // second thread gains, so the work is understated below.
    const bool is_light = plane_stride && layout.at(2 * width.lower + 2, 0, 0).lane_stride == 0 &&
                          layout.at(2 * width.lower + 3, 0, 0).lane_stride == 1;
    for_each_tile<kWidth>(layout, Steps::tile_vectors(layout, kept_words),
                          is_light ? layout.m / 32 : layout.m, [&](const Tile<kWidth>& largest) {
                            return TileSolver(layout, width, transpose, plane_stride, largest);
                          });
  }

  void operator()(const Tile<kWidth>& tile) {
    const auto operand = [&](int index) { return layout_.at(index, tile.group, tile.first_lane); };
    const int bands = steps_.qr.span() + 1;
    uses_stored_ = plane_stride_ != 0;
    steps_.bind(layout_, m_, tile);
    b_.bind(operand(bands), m_, tile);
    x_.bind(operand(bands + 1 + uses_stored_), m_, tile);
    if (uses_stored_) {
      stored_.bind(operand(bands + 1), plane_stride_, m_ + k() + 1, tile);
      load_extremes();
    }
    Refinement::solve(*this);
  }

 private:
  friend Refinement;

  TileSolver(const BatchLayout& layout, Width width, bool transpose, int64_t plane_stride,
             const Tile<kWidth>& largest)
      : layout_(layout),
        m_(layout.m),
        plane_stride_(plane_stride),
        transpose_(transpose),
        largest_(largest),
        steps_(width, largest),
        stored_(width),
        carries_(largest.vectors()) {}

  int k() const { return steps_.qr.width.lower; }

  Rows& rows_of(Vector vector) {
    if (vector == Vector::kB || vector == Vector::kX) return vector == Vector::kB ? b_ : x_;
    // Only refinement needs these two vectors, and it is rare, so they are allocated on first use.
    const Tile<kWidth> padded{0, 0, largest_.padded_lanes()};
    if (!spare_.get()) {
      spare_ = Buffer<Scalar>(2 * m_ * padded.lanes);
      const Strided first{spare_.get(), c10::CppTypeToScalarType<Scalar>::value, padded.lanes, 0,
                          1};
      solution_.bind(first, m_, padded);
      correction_.bind(first.moved(m_ * padded.lanes), m_, padded);
    }
    return vector == Vector::kSolution ? solution_ : correction_;
  }

  void load_extremes() {
    stored_.with_row(m_ + k(), 0, 0, Words::kLargestInversePivot + 1, [&](const auto& word) {
      for (int64_t v = 0; v < steps_.tile.vectors(); ++v) {
        auto& checks = steps_.state(v).checks;
        const int64_t lane = steps_.tile.lane_of(v);
        checks.largest_row = Lanes::real(word(Words::kLargestRow, lane));
        checks.largest_scale = Lanes::real(word(Words::kLargestScale, lane));
        checks.largest_inverse_pivot = Lanes::real(word(Words::kLargestInversePivot, lane));
      }
    });
  }

  __attribute__((noinline)) void start_carries() {
    Lanes lanes;
    for (int64_t v = 0; v < steps_.tile.vectors(); ++v)
      Qr::start(lanes, carries_.get()[v], 2 * k());
  }

  // Calls `sweep.operator()<Transpose, Stored>()`.
  template <class Sweep>
  void with_mode(const Sweep& sweep) {
    start_carries();
    if (transpose_)
      return uses_stored_ ? sweep.template operator()<true, true>()
                          : sweep.template operator()<true, false>();
    uses_stored_ ? sweep.template operator()<false, true>()
                 : sweep.template operator()<false, false>();
  }

  void sweep_down(Vector rhs) {
    with_mode([&]<bool Transpose, bool Stored>() { down<Transpose, Stored>(rows_of(rhs)); });
  }

  void sweep_up(Vector solution) {
    with_mode([&]<bool Transpose, bool Stored>() { up<Transpose, Stored>(rows_of(solution)); });
  }

  // How many words each step keeps for the sweep up. One is y. Unless the factor is stored, the
  // others are a row of U or, in a transposed solve, the cosines, the sines and the scale.
  template <bool Transpose, bool Stored>
  int kept_words() const {
    return Stored ? 1 : 2 * k() + 1 + Transpose;
  }

  template <bool Transpose, bool Stored>
  __attribute__((noinline)) void down(Rows& rhs) {
    Lanes lanes;
    const Qr qr = steps_.qr;
    const Tile<kWidth> tile = steps_.tile;
    const int k = qr.width.lower, words = kept_words<Transpose, Stored>();
    typename Qr::Carry* const carries = carries_.get();
    Value* kept = kept_.reserve((m_ + k) * words * largest_.vectors());
    if (!Stored) steps_.start_windows();
    const int64_t ahead = Stored ? rhs.distance(tuning::kPrefetchRows) : steps_.ahead;

    for (int64_t t = 0; t < m_ + k; ++t) {
      const int64_t rhs_row = Transpose ? t - k : t;
      const Scalar* b = steps_.is_row(rhs_row) ? rhs.read(rhs_row) : Steps::kZeros.data();
      const Scalar* x = x_.place_of(std::min(t, m_ - 1));
      const auto advance = [&](int64_t v, int64_t lane, const typename Qr::Step& step,
                               const Value* upper) TSA_INLINE {
        __builtin_prefetch(b + lane + ahead, 0, 2);
        // The sweep up writes x. This sweep has memory bandwidth to spare, so it fetches x for it.
        if (!Stored) __builtin_prefetch(x + lane, /*write=*/1);
        Value y;
        typename Qr::Scratch scratch;
        if constexpr (Transpose) {
          qr.forward_substitute(lanes, carries[v], step, upper, Lanes::load(b + lane), y);
        } else {
          qr.rotate_rhs(lanes, carries[v], step, Lanes::load(b + lane), y, scratch);
        }
        kept[0] = y;
        if constexpr (Transpose && !Stored) {
          TSA_UNROLL_BANDS
          for (int i = 0; i < k; ++i) kept[1 + i] = step.cos[i], kept[1 + k + i] = step.sin[i];
          kept[1 + 2 * k] = Lanes::as_value(step.scale);
        } else if constexpr (!Stored) {
          TSA_UNROLL_BANDS
          for (int j = 0; j < 2 * k; ++j) kept[1 + j] = upper[j];
        }
        kept += words;
      };

      if constexpr (Stored) {
        const int split = stored_.first_upper();
        stored_.with_row(t, 2, Transpose ? split : 0, Transpose ? stored_.words() : split,
                         [&](const auto& word) TSA_INLINE {
                           for (int64_t v = 0; v < tile.vectors(); ++v) {
                             const int64_t lane = tile.lane_of(v);
                             Local<Width, typename Qr::Step> step;
                             Local<Width, Value[Width::kMaxSpan]> upper;
                             step.value.inverse_pivot =
                                 Lanes::real(word(Words::kInversePivot, lane));
                             Transpose ? stored_.load_upper(upper.value, word, lane)
                                       : stored_.load_rotations(step.value, word, lane);
                             advance(v, lane, step.value, upper.value);
                           }
                         });
      } else {
        steps_.step(t, advance);
      }
    }
  }

  template <bool Transpose, bool Stored>
  __attribute__((noinline)) void up(Rows& solution) {
    Lanes lanes;
    const Qr qr = steps_.qr;
    const int k = qr.width.lower, words = kept_words<Transpose, Stored>();
    const int64_t vectors = steps_.tile.vectors(), last_lane = steps_.tile.lane_of(vectors - 1);
    typename Qr::Carry* const carries = carries_.get();
    const Value* kept = kept_.reserve(0) + (m_ + k) * vectors * words;

    alignas(64) Scalar discarded[Steps::kMaxLanes];
    for (int64_t t = m_ + k - 1; t >= (Transpose ? 0 : k); --t) {
      const int64_t row = Transpose ? t : t - k;
      Scalar* const target = row < m_ ? solution.write(row) : discarded;
      const Scalar* upcoming = target - solution.distance(tuning::kPrefetchRows);
      // `word` gives the factor's words by their stored index, wherever they are kept.
      const auto finish_row = [&](const auto& word) TSA_INLINE {
        for (int64_t v = vectors - 1; v >= 0; --v) {
          const int64_t lane = std::min(v * kWidth, last_lane);
          __builtin_prefetch(upcoming + lane, /*write=*/1);
          kept -= words;
          Value x = kept[0];
          if constexpr (Transpose) {
            Local<Width, typename Qr::Step> step;
            stored_.load_rotations(step.value, word, lane);
            Value y = x;
            qr.unrotate(lanes, carries[v], step.value.cos, step.value.sin, step.value.scale, y, x);
          } else {
            Local<Width, Value[Width::kMaxSpan]> upper;
            stored_.load_upper(upper.value, word, lane);
            qr.back_substitute(lanes, carries[v], upper.value, x);
          }
          Lanes::store(target + lane, x);
        }
      };

      const int split = stored_.first_upper();
      if constexpr (Stored) {
        stored_.with_row(t, -2, Transpose ? 0 : split, Transpose ? split : stored_.words(),
                         finish_row);
      } else {
        finish_row([&](int w, int64_t) TSA_INLINE {
          return kept[!Transpose         ? 1 + w - split
                      : w >= Words::kCos ? 1 + w - Words::kCos
                                         : 1 + 2 * k];
        });
      }
    }
    solution.flush();
  }

  __attribute__((noinline)) bool decide(banded::Decision decision) {
    // The stored factor was made with row scales, so a change of scaling means factoring again.
    if (decision == banded::Decision::kUseOneScale) uses_stored_ = false;
    Lanes lanes;
    const Tile<kWidth> tile = steps_.tile;
    for (int64_t v = 0; v < tile.vectors(); ++v) {
      Real doubtful, scratch;
      Refinement::decide(lanes, decision, steps_.state(v).checks, doubtful, scratch);
      (doubtful & Real(1)).store(doubtful_ + tile.lane_of(v));
    }
    int any = 0;
    for (int64_t lane = 0; lane < tile.lanes; ++lane) any |= doubtful_[lane] != 0;
    return any;
  }

  __attribute__((noinline)) void measure() {
    Lanes lanes;
    const Tile<kWidth> tile = steps_.tile;
    const int k = this->k();
    for (int64_t i = 0; i < m_; ++i) {
      stop_if_interrupted<4096>(i);
      const Scalar *matrix[Steps::kMaxBands], *unknowns[Steps::kMaxBands], *b = b_.read(i);
      Scalar* residuals = correction_.write(i);
      for (int j = 0; j <= 2 * k; ++j) {
        const int64_t column = i + j - k;
        matrix[j] = steps_.entries(transpose_ ? column : i, transpose_ ? 2 * k - j : j);
        unknowns[j] = steps_.is_row(column) ? solution_.read(column) : Steps::kZeros.data();
      }
      for (int64_t v = 0; v < tile.vectors(); ++v) {
        const int64_t lane = tile.lane_of(v);
        Local<Width, Value[Steps::kMaxBands]> row, x;
        Value residual;
        for (int j = 0; j <= 2 * k; ++j) {
          row.value[j] = Lanes::load(matrix[j] + lane);
          x.value[j] = Lanes::load(unknowns[j] + lane);
        }
        typename Refinement::Scratch scratch;
        Refinement::residual(lanes, steps_.state(v).checks, Lanes::load(b + lane), row.value,
                             x.value, 2 * k + 1, residual, scratch);
        Lanes::store(residuals + lane, residual);
      }
    }
  }

  __attribute__((noinline)) void update(bool restart) {
    for (int64_t row = 0; row < m_; ++row) {
      Scalar* x = solution_.write(row);
      const Scalar* change = correction_.read(row);
      for (int64_t lane = 0; lane < steps_.tile.lanes; ++lane) {
        if (doubtful_[lane] != 0) x[lane] = restart ? change[lane] : x[lane] + change[lane];
      }
    }
  }

  __attribute__((noinline)) void deliver() {
    for (int64_t row = 0; row < m_; ++row)
      std::copy_n(solution_.read(row), steps_.tile.lanes, x_.write(row));
    x_.flush();
  }

  const BatchLayout& layout_;
  const int64_t m_, plane_stride_;
  const bool transpose_;
  const Tile<kWidth> largest_;
  Steps steps_;
  StoredFactor<Width, Scalar> stored_;
  bool uses_stored_;
  Rows b_, x_, solution_, correction_;
  Buffer<typename Qr::Carry> carries_;
  Scratch<Value> kept_;
  Buffer<Scalar> spare_;
  typename Lanes::Number doubtful_[Steps::kMaxLanes];
};

}  // namespace

template <>
void banded_solve<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int k, bool transpose,
                                       int64_t plane_stride) {
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    with_half_bandwidth<c10::is_complex<Scalar>::value ? 2 : 4>(k, [&]<class Width>(Width width) {
      TileSolver<Width, Scalar>::solve(layout, width, transpose, plane_stride);
    });
  });
}

}  // namespace tsa::cpu
