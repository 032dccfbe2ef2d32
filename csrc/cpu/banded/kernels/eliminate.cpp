// Solves banded systems by portable/banded_elimination.h, with one system per SIMD lane. A thread
// sweeps down a tile, keeping y and half of the factor in its own buffers, and straight back up.
// If the whole tile shares one matrix, that is factored in a single vector.
#include <bit>
#include <mutex>

#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/kernels/steps.h"
#include "csrc/portable/banded_elimination.h"

namespace tsa::cpu {
namespace {

struct Rejections {
  std::mutex mutex;
  std::vector<int64_t> systems;
};

template <class Width, class Scalar>
class TileEliminator {
  using Lanes = SimdLanes<Scalar>;
  using Value = typename Lanes::Value;
  using Method = banded::Elimination<Width, Lanes>;
  static constexpr int64_t kWidth = Lanes::kWidth;
  static constexpr int kMaxK = Width::kMaxLower;

 public:
  static void run(const BatchLayout& layout, Width width, bool transpose, Rejections& rejections) {
    bool is_shared = true;
    for (int j = 0; j <= 2 * width.lower; ++j) is_shared &= layout.at(j, 0, 0).lane_stride == 0;
    const int64_t words = is_shared ? 1 : width.lower + 1 + transpose;
    const bool is_staged = layout.at(layout.operands() - 1, 0, 0).lane_stride > 1;
    const int64_t row_bytes = is_staged ? tuning::kShortTileRowBytes : tuning::kMaxTileRowBytes;
    const int64_t vectors = std::clamp<int64_t>(
        tuning::kEliminationKeptBytes / (layout.m * words * sizeof(Value)),
        tuning::kLeastEliminationRowBytes / sizeof(Value), row_bytes / sizeof(Value));
    // Threads that split the lanes of a row contend for the cache lines at their border. With a
    // shared matrix a row is so little work that this can cost more than a second thread gains.
    const int64_t work = layout.m * width.lower / (is_shared && !is_staged ? 64 : 4);
    for_each_tile<kWidth>(layout, vectors, work, [&](const Tile<kWidth>& largest) {
      return TileEliminator(layout, width, transpose, is_shared, largest.vectors(), rejections);
    });
  }

  void operator()(const Tile<kWidth>& tile) {
    const auto operand = [&](int index) { return layout_.at(index, tile.group, tile.first_lane); };
    tile_ = tile;
    for (int j = 0; j <= 2 * k(); ++j)
      bands_[j].bind(operand(j), m_, is_shared_ ? Tile<kWidth>{.lanes = 1} : tile);
    b_.bind(operand(2 * k() + 1), m_, tile);
    x_.bind(operand(2 * k() + 2), m_, tile);
    if (transpose_ ? down<true>() : down<false>()) transpose_ ? up<true>() : up<false>();
  }

 private:
  TileEliminator(const BatchLayout& layout, Width width, bool transpose, bool is_shared,
                 int64_t vectors, Rejections& rejections)
      : layout_(layout),
        method_{width},
        m_(layout.m),
        transpose_(transpose),
        is_shared_(is_shared),
        rejections_(rejections) {
    const int64_t matrices = is_shared ? 1 : vectors, rows = m_ + 2 * k();
    const int64_t unknowns = rows * vectors, upper = (transpose ? kRing : rows) * k() * matrices;
    memory_ = Buffer<Value>(unknowns + upper + (transpose ? rows * (k() + 1) * matrices : 0));
    unknowns_ = memory_.get(), upper_ = unknowns_ + unknowns, lower_ = upper_ + upper;
  }

  // A transposed solve does not need U on the way up, so it keeps only the latest rows.
  static constexpr int64_t kRing = std::bit_ceil(unsigned{kMaxK + 1});

  int k() const { return method_.width.lower; }
  int64_t matrices() const { return is_shared_ ? 1 : tile_.vectors(); }

  // Rows run from -K to m + K - 1, and those outside the matrix are zeros.
  Value* unknowns(int64_t i) const { return unknowns_ + (i + k()) * tile_.vectors(); }
  Value* lower(int64_t i) const { return lower_ + i * (k() + 1) * matrices(); }
  template <bool Transpose>
  Value* upper(int64_t i) const {
    return upper_ + (Transpose ? (i + k()) % kRing : i + k()) * k() * matrices();
  }

  static void clear(Value* values, int64_t count) {
    std::memset(static_cast<void*>(values), 0, count * sizeof(Value));
  }

  // Returns whether any system was accepted.
  template <bool Transpose>
  __attribute__((noinline)) bool down() {
    Lanes lanes;
    const Method method = method_;
    const Tile<kWidth> tile = tile_;
    const int k = method.width.lower;
    const int64_t vectors = tile.vectors(), last_lane = tile.lane_of(vectors - 1), m = m_;
    const int64_t ahead = b_.distance(tuning::kPrefetchRows);
    clear(unknowns(-k), k * vectors);
    clear(upper_, k * k * matrices());
    for (int64_t v = 0; v < matrices(); ++v) Method::start(lanes, tests_[v]);

    for (int64_t i = 0; i < m; ++i) {
      stop_if_interrupted<4096>(i);
      if (i % 16 == 8 && is_hopeless()) return judge(nullptr);
      const Scalar *sources[2 * kMaxK + 1], *const b = b_.read(i), *const x = x_.place_of(i);
      const Value* earlier_upper[kMaxK];
      TSA_UNROLL_BANDS
      for (int j = 0; j <= 2 * k; ++j) {
        const bool is_inside = i + j - k >= 0 && i + j - k < m;
        sources[j] = is_inside ? bands_[j].read(i) : TileSteps<Width, Scalar>::kZeros.data();
        if (j < k) earlier_upper[j] = upper<Transpose>(i - k + j);
      }
      Value *const new_upper = upper<Transpose>(i), *const new_lower = lower(i),
                   *const y = unknowns(i);

      Local<Width, typename Method::Window> window;
      Local<Width, typename Method::Step> step;
      const auto factor = [&](int64_t v, int64_t lane) TSA_INLINE {
        Local<Width, Value[2 * kMaxK + 1]> row;
        TSA_UNROLL_BANDS
        for (int j = 0; j <= 2 * k; ++j) {
          __builtin_prefetch(sources[j] + lane + ahead, 0, 2);
          row.value[j] = Lanes::load(sources[j] + lane);
        }
        TSA_UNROLL_BANDS
        for (int r = 0; r < k; ++r) {
          TSA_UNROLL_BANDS
          for (int j = 0; j < k; ++j) window.value.upper[r][j] = earlier_upper[r][v * k + j];
        }
        typename Method::Scratch scratch;
        method.template factor<Transpose>(lanes, window.value, row.value, step.value, tests_[v],
                                          scratch);
        TSA_UNROLL_BANDS
        for (int j = 0; j < k; ++j) {
          new_upper[v * k + j] = step.value.upper[j];
          if (Transpose) new_lower[v * (k + 1) + j] = step.value.lower[j];
        }
        if (Transpose) new_lower[v * (k + 1) + k] = step.value.inverse_pivot;
      };
      const auto substitute = [&](int64_t v, int64_t lane) TSA_INLINE {
        __builtin_prefetch(b + lane + ahead, 0, 2);
        __builtin_prefetch(x + lane, /*write=*/1);
        Local<Width, Value[kMaxK]> earlier;
        TSA_UNROLL_BANDS
        for (int r = 0; r < k; ++r) earlier.value[r] = y[(r - k) * vectors + v];
        Value result;
        method.template go_down<Transpose>(lanes, window.value, step.value, Lanes::load(b + lane),
                                           earlier.value, result);
        y[v] = result;
      };

      if (is_shared_) {
        factor(0, 0);
        for (int64_t v = 0; v < vectors; ++v) substitute(v, lesser(v * kWidth, last_lane));
      } else {
        for (int64_t v = 0; v < vectors; ++v) {
          factor(v, lesser(v * kWidth, last_lane));
          substitute(v, lesser(v * kWidth, last_lane));
        }
      }
    }
    return judge(upper<Transpose>(m - 1));
  }

  template <bool Transpose>
  __attribute__((noinline)) void up() {
    Lanes lanes;
    const Method method = method_;
    const int k = method.width.lower, words = k + Transpose;
    const int64_t vectors = tile_.vectors(), last_lane = tile_.lane_of(vectors - 1);
    const int64_t matrix_step = is_shared_ ? 0 : words, row_words = matrices() * words;
    const int64_t behind = x_.distance(tuning::kPrefetchRows);
    clear(unknowns(m_), k * vectors);
    if (Transpose) clear(lower(m_), k * row_words);

    for (int64_t i = m_ - 1; i >= 0; --i) {
      stop_if_interrupted<4096>(i);
      Scalar* const target = x_.write(i);
      Value* const y = unknowns(i);
      const Value* kept = Transpose ? lower(i) : upper<false>(i);
      for (int64_t v = 0; v < vectors; ++v, kept += matrix_step) {
        const int64_t lane = lesser(v * kWidth, last_lane);
        __builtin_prefetch(target + lane - behind, /*write=*/1);
        Local<Width, Value[kMaxK]> factors, later;
        TSA_UNROLL_BANDS
        for (int j = 0; j < k; ++j) {
          factors.value[j] = Transpose ? kept[(1 + j) * row_words + k - 1 - j] : kept[j];
          later.value[j] = y[(1 + j) * vectors + v];
        }
        Value x;
        method.template go_up<Transpose>(lanes, factors.value, kept[words - 1], y[v], later.value,
                                         x);
        y[v] = x;
        Lanes::store(target + lane, x);
      }
    }
    x_.flush();
  }

  // Whether every system has failed a test already. Most tiles are answered by their first vector.
  bool is_hopeless() const {
    return std::all_of(tests_, tests_ + matrices(),
                       [](const auto& t) { return t.excess.zero_mask() == 0; });
  }

  // Lists the systems that are rejected, which without a last row of U are all of them. Returns
  // whether any is left.
  __attribute__((noinline)) bool judge(const Value* last_upper) {
    Lanes lanes;
    c10::SmallVector<int64_t, 16> rejected;
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      const int64_t own = is_shared_ ? 0 : v, first = tile_.lane_of(v);
      typename Method::Scratch scratch;
      typename Lanes::Mask is_accepted(0);
      if (last_upper)
        Method::judge(lanes, last_upper[own * k()], tests_[own], is_accepted, scratch);
      const int zeros = is_accepted.zero_mask();
      for (int64_t lane = v * kWidth; zeros && lane < lesser(first + kWidth, tile_.lanes); ++lane) {
        if (zeros >> (lane - first) & 1)
          rejected.push_back(tile_.group * layout_.lanes + tile_.first_lane + lane);
      }
    }
    if (rejected.empty()) return true;
    const std::lock_guard lock(rejections_.mutex);
    rejections_.systems.insert(rejections_.systems.end(), rejected.begin(), rejected.end());
    return std::ssize(rejected) < tile_.lanes;
  }

  const BatchLayout& layout_;
  const Method method_;
  const int64_t m_;
  const bool transpose_, is_shared_;
  Rejections& rejections_;
  Tile<kWidth> tile_;
  TileRows<Scalar> bands_[2 * kMaxK + 1], b_, x_;
  Buffer<Value> memory_;
  Value *unknowns_, *upper_, *lower_;
  typename Method::Tests tests_[tuning::kMaxTileRowBytes / sizeof(Value)];
};

}  // namespace

template <>
std::vector<int64_t> banded_eliminate<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int k,
                                                           bool transpose) {
  Rejections rejections;
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    with_half_bandwidth<c10::is_complex<Scalar>::value ? 2 : 4>(k, [&]<class Width>(Width width) {
      TileEliminator<Width, Scalar>::run(layout, width, transpose, rejections);
    });
  });
  return std::move(rejections.systems);
}

}  // namespace tsa::cpu
