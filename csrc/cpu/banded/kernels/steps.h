// Runs the steps of portable/banded_qr.h over the vectors of a tile.
#pragma once

#include "csrc/cpu/banded/kernels/tiles.h"
#include "csrc/cpu/tuning.h"
#include "csrc/portable/banded_refinement.h"

namespace tsa::cpu {
inline namespace CPU_CAPABILITY {

// Whether narrow bands get code of their own. On x86 without AVX2, at::vec is scalar code, for
// which that would take long to compile and gain little.
#if defined(__x86_64__) && defined(CPU_CAPABILITY_DEFAULT)
constexpr bool kHasFixedWidths = false;
#else
constexpr bool kHasFixedWidths = true;
#endif

// Calls `kernel(width)`. The widths up to `Fixed` have code of their own.
template <int Fixed, class Kernel>
void with_half_bandwidth(int k, const Kernel& kernel) {
  if constexpr (Fixed == 0 || !kHasFixedWidths) {
    kernel(banded::AnyWidth{k, k});
  } else if (k == Fixed) {
    kernel(banded::FixedWidth<Fixed>());
  } else {
    with_half_bandwidth<Fixed - 1>(k, kernel);
  }
}

// Holds a temporary of an inner loop without zeroing it, as at::vec's constructor would. For a
// fixed width the compiler drops the zeroing. For AnyWidth it cannot, and zeroing room for the
// widest band would take longer than the step, so a union skips the constructor.
template <class Width, class T>
struct Local {
  T value;
};

template <class T>
struct Local<banded::AnyWidth, T> {
  Local() {}
  union {
    T value;
  };
};

template <class Width, class Scalar>
class TileSteps {
 public:
  using Lanes = SimdLanes<Scalar>;
  using Value = typename Lanes::Value;
  using Qr = banded::GivensQr<Width, Lanes>;
  using Step = typename Qr::Step;
  using Refinement = banded::Refinement<Lanes>;
  using Rows = TileRows<Scalar>;

  static constexpr int64_t kWidth = Lanes::kWidth,
                           kMaxLanes = tuning::kMaxTileRowBytes / sizeof(Scalar);
  static constexpr int kMaxBands = Width::kMaxSpan + 1;
  static constexpr std::array<Scalar, kMaxLanes> kZeros{};

  struct State {
    typename Qr::Window window;
    typename Refinement::State checks;
  };

  // How many vectors a tile should have, if a system keeps this many words between its sweeps.
  static int64_t tile_vectors(const BatchLayout& layout, int64_t kept_words) {
    // Long rows stream best from memory. But the windows of wide bands and the staging blocks of
    // transposed operands should stay in L1, and the kept words in the last-level cache.
    const bool is_transposed = layout.at(layout.operands() - 1, 0, 0).lane_stride > 1;
    const int64_t row_bytes =
        !Width::kIsFixed || is_transposed ? tuning::kShortTileRowBytes : tuning::kMaxTileRowBytes;
    const int64_t most = row_bytes / sizeof(Value);
    return std::clamp<int64_t>(tuning::kMaxKeptBytes / (1 + kept_words * sizeof(Value)), 2, most);
  }

  TileSteps(Width width, const Tile<kWidth>& largest) : qr{width}, states_(largest.vectors()) {}

  // The bands are the layout's first operands.
  __attribute__((noinline)) void bind(const BatchLayout& layout, int64_t rows,
                                      const Tile<kWidth>& new_tile) {
    tile = new_tile;
    rows_ = rows;
    for (int j = 0, n = qr.span(); j <= n; ++j)
      bands[j].bind(layout.at(j, tile.group, tile.first_lane), rows, tile);
    Lanes lanes;
    for (int64_t v = 0; v < tile.vectors(); ++v) Refinement::start(lanes, state(v).checks);
  }

  void start_windows() {
    Lanes lanes;
    for (int64_t v = 0; v < tile.vectors(); ++v) qr.start(lanes, state(v).window);
    // One prefetch distance serves all operands, which saves registers. Their strides are nearly
    // always the same.
    ahead = 0;
    for (int j = 0, n = qr.span(); j <= n; ++j)
      ahead = std::max(ahead, bands[j].distance(tuning::kPrefetchRows));
  }

  State& state(int64_t vector) const { return states_.get()[vector]; }
  bool is_row(int64_t row) const { return row >= 0 && row < rows_; }

  // A[row, row + band - lower], with zeros outside the matrix.
  TSA_KERNEL_FN const Scalar* entries(int64_t row, int band) {
    return is_row(row) && is_row(row + band - qr.width.lower) ? bands[band].read(row)
                                                              : kZeros.data();
  }

  // Takes in the row that `sources` point to, and calls `use(vector, lane, step, upper)`.
  template <class Use>
  TSA_KERNEL_FN void step(const Scalar* const* sources, bool is_real_row, const Use& use) {
    Lanes lanes;
    const Qr qr = this->qr;
    const int64_t ahead = this->ahead, last_lane = tile.lane_of(tile.vectors() - 1);
    State* const states = states_.get();

    const auto find = [&](Step& step, int64_t v, int64_t lane) TSA_INLINE {
      Local<Width, Value[kMaxBands]> row;
      TSA_UNROLL_BANDS
      for (int j = 0, n = qr.span(); j <= n; ++j) row.value[j] = Lanes::load(sources[j] + lane);
      typename Qr::Scratch scratch;
      qr.find_step(lanes, step, states[v].window, row.value, states[v].checks.least_size, scratch);
      if (is_real_row) Refinement::observe(lanes, states[v].checks, step);
    };
    const auto apply = [&](const Step& step, int64_t v, int64_t lane) TSA_INLINE {
      Local<Width, Value[kMaxBands]> row;
      Local<Width, Value[Width::kMaxSpan]> upper;
      TSA_UNROLL_BANDS
      for (int j = 0, n = qr.span(); j <= n; ++j) {
        __builtin_prefetch(sources[j] + lane + ahead, 0, 2);
        row.value[j] = Lanes::load(sources[j] + lane);
      }
      typename Qr::Scratch scratch;
      qr.apply_to_matrix(lanes, states[v].window, step, row.value, upper.value, scratch);
      use(v, lane, step, upper.value);
    };

    Local<Width, Step> current;
    Step& step = current.value;
    int64_t v = 0, lane = 0;
    if constexpr (Width::kIsFixed && Width::kMaxLower <= 3) {
      // Each vector's roots and divisions are under way while the one before it is rotated.
      for (find(step, 0, 0); lane < last_lane; ++v) {
        const int64_t next_lane = lesser(lane + kWidth, last_lane);
        Step next;
        find(next, v + 1, next_lane);
        apply(step, v, lane);
        step = next;
        lane = next_lane;
      }
      apply(step, v, lane);
    } else {
      for (; v < tile.vectors(); ++v) {
        lane = std::min(v * kWidth, last_lane);
        find(step, v, lane);
        apply(step, v, lane);
      }
    }
  }

  template <class Use>
  TSA_KERNEL_FN void step(int64_t t, const Use& use) {
    stop_if_interrupted<4096>(t);
    const Scalar* sources[kMaxBands];
    TSA_UNROLL_BANDS
    for (int j = 0, n = qr.span(); j <= n; ++j) sources[j] = entries(t, j);
    step(sources, t < rows_, use);
  }

  const Qr qr;
  Tile<kWidth> tile;
  Rows bands[kMaxBands];
  int64_t ahead;

 private:
  int64_t rows_;
  Buffer<State> states_;
};

// The rows of a stored factor, laid out as in portable/banded_factor.h.
template <class Width, class Scalar>
class StoredFactor {
  using Steps = TileSteps<Width, Scalar>;
  using Lanes = typename Steps::Lanes;
  using Words = banded::FactorWords;

 public:
  static constexpr int kMaxWords = 4 * Width::kMaxLower + 2;

  explicit StoredFactor(Width width) : width_(width) {}

  int words() const { return 4 * width_.lower + 2; }
  int first_sin() const { return Words::kCos + width_.lower; }
  int first_upper() const { return Words::kCos + 2 * width_.lower; }

  __attribute__((noinline)) void bind(Strided first_plane, int64_t plane_stride, int64_t rows,
                                      const Tile<Lanes::kWidth>& tile) {
    first_ = first_plane;
    plane_stride_ = plane_stride;
    for (int w = 0; w < words(); ++w)
      planes[w].bind(first_plane.moved(w * plane_stride), rows, tile);
  }

  // Calls `use(word)`, where `word(index, lane)` loads a word of row t. If all lanes share the
  // factor, each word is broadcast once for the row, and the compiler keeps it in a register.
  template <class Use>
  TSA_KERNEL_FN void with_row(int64_t t, int64_t rows_ahead, int first_word, int end_word,
                              const Use& use) {
    stop_if_interrupted<4096>(t);
    const auto is_wanted = [=](int w) {
      return w < Words::kCos || (w >= first_word && w < end_word);
    };
    if (first_.lane_stride == 0) {
      const Scalar* row = static_cast<const Scalar*>(first_.data) + t * first_.row_stride;
      Local<Width, typename Lanes::Value[kMaxWords]> shared;
      for (int w = 0; w < words(); ++w) {
        if (is_wanted(w)) shared.value[w] = Lanes::broadcast(row[w * plane_stride_]);
      }
      use([&](int w, int64_t) TSA_INLINE { return shared.value[w]; });
    } else {
      const Scalar* rows[kMaxWords];
      for (int w = 0; w < words(); ++w) {
        if (is_wanted(w)) rows[w] = planes[w].read(t);
      }
      const int64_t ahead = planes[0].distance(rows_ahead);
      use([&](int w, int64_t lane) TSA_INLINE {
        __builtin_prefetch(rows[w] + lane + ahead, 0, 2);
        return Lanes::load(rows[w] + lane);
      });
    }
  }

  template <class Word>
  TSA_KERNEL_FN void load_rotations(typename Steps::Step& step, const Word& word,
                                    int64_t lane) const {
    step.scale = Lanes::real(word(Words::kScale, lane));
    step.inverse_pivot = Lanes::real(word(Words::kInversePivot, lane));
    TSA_UNROLL_BANDS
    for (int i = 0; i < width_.lower; ++i) {
      step.cos[i] = word(Words::kCos + i, lane);
      step.sin[i] = word(first_sin() + i, lane);
    }
  }

  template <class Word>
  TSA_KERNEL_FN void load_upper(typename Lanes::Value* upper, const Word& word,
                                int64_t lane) const {
    TSA_UNROLL_BANDS
    for (int j = 0; j < 2 * width_.lower; ++j) upper[j] = word(first_upper() + j, lane);
  }

  TileRows<Scalar> planes[kMaxWords];

 private:
  const Width width_;
  Strided first_;
  int64_t plane_stride_;
};

}  // namespace CPU_CAPABILITY
}  // namespace tsa::cpu
