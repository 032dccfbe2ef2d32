// The Whittaker smoother as least squares, by Givens rotations without square roots, in double.
//
// A row of the factor is a weight d, the entries of a unit upper triangle and a right-hand side.
// Each step takes in the second difference that ends at the next point, and then that point.
// Weights are only ever added and multiplied, so a large lam cannot cancel them.
#include <span>

#include "csrc/cpu/banded_kernels.h"
#include "csrc/cpu/kernels/banded_tiles.h"

namespace tsa::cpu {
namespace {

constexpr int64_t kMaxLanes = 128;
constexpr double kSmallest = std::numeric_limits<double>::min();

// Width systems share a vector of doubles.
template <class Scalar, int Width>
class TileSmoother {
  using Vector = Pack<double, Width>;
  using Rows = TileRows<Scalar>;

  // The two rows that are still open: z[i - 1] + slope z[i] = older, and z[i] = newer.
  struct State {
    Vector largest, inverse_largest, least, level, lam;
    Vector older_weight, slope, older, newer_weight, newer;
  };
  // z[i] + first z[i + 1] + second z[i + 2] = rhs
  struct FinishedRow {
    Vector first, second, rhs;
  };

 public:
  TileSmoother(const BatchLayout& layout, int64_t most_lanes, std::atomic<bool>& is_valid)
      : layout_(layout),
        m_(layout.m),
        is_valid_(is_valid),
        finished_(m_ * at::divup(most_lanes, Width)) {}

  void operator()(const Tile<Rows::kWidth>& tile) {
    tile_.lanes = tile.lanes;
    for (int index = 0; Rows* rows : {&y_, &lam_, &weights_, &z_}) {
      rows->bind(layout_.at(index++, tile.group, tile.first_lane), rows == &lam_ ? 1 : m_, tile);
    }
    measure();
    for (int64_t i = 0; i < m_; ++i) {
      for_each_point(i, [&](int64_t v, Vector y, Vector weight) TSA_INLINE {
        take_in(states_[v], i < 2 ? nullptr : &finished(i - 2, v), y, weight);
      });
    }
    substitute();
  }

 private:
  static TSA_KERNEL_FN Vector all(double number) { return number - Vector{}; }

  template <class To, class From>
  static TSA_KERNEL_FN Pack<To, Width> as(From numbers) {
    if constexpr (Width == 1) {
      return numbers;
    } else {
      return __builtin_convertvector(numbers, Pack<To, Width>);
    }
  }

  // The shares of two weights in their sum. With no weight at all, the first keeps its place.
  static TSA_KERNEL_FN std::array<Vector, 2> shares(Vector first, Vector second) {
    first = first + second < kSmallest ? all(1) : first;
    const Vector inverse = 1 / (first + second);
    return {first * inverse, second * inverse};
  }

  FinishedRow& finished(int64_t i, int64_t v) const {
    return finished_.get()[i * tile_.vectors() + v];
  }

  // Calls `visit(vector, y, weight)` on row i. A missing point is a 0 of weight 0.
  template <class Visit>
  TSA_KERNEL_FN void for_each_point(int64_t i, const Visit& visit) {
    stop_if_interrupted<4096>(i);
    const Scalar *values = y_.read(i), *weights = weights_.read(i);
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      const int64_t lane = tile_.lane_of(v);
      __builtin_prefetch(values + lane + y_.distance(4));
      __builtin_prefetch(weights + lane + weights_.distance(4));
      const Vector y = as<double>(load<Width>(values + lane)),
                   weight = as<double>(load<Width>(weights + lane));
      visit(v, y == y ? y : all(0), y == y ? weight : all(0));
    }
  }

  // Neither the scale of the weights nor the level changes z. The level is the weightiest point.
  void measure() {
    std::fill_n(states_, tile_.vectors(), State{});
    for (int64_t i = 0; i < m_; ++i) {
      for_each_point(i, [&](int64_t v, Vector y, Vector weight) TSA_INLINE {
        State& s = states_[v];
        s.level = weight > s.largest ? y : s.level;
        s.largest = weight > s.largest ? weight : s.largest;
        s.least = weight < s.least ? weight : s.least;
      });
    }
    const auto lesser_of = [](auto a, auto b) { return a < b ? a : b; };
    for (int64_t v = 0; v < tile_.vectors(); ++v) {
      State& s = states_[v];
      const Vector lam = as<double>(load<Width>(lam_.read(0) + tile_.lane_of(v)));
      if (reduce_lanes<double>(lesser_of(lam, s.least), lesser_of) < 0) is_valid_ = false;
      s.inverse_largest = 1 / (s.largest < kSmallest ? all(kSmallest) : s.largest);
      s.lam = lam * s.inverse_largest;
    }
  }

  // The first two points end no difference, and finish no row.
  static TSA_KERNEL_FN void take_in(State& s, FinishedRow* finished, Vector y, Vector weight) {
    // What is left of the difference: z[i] = rest, with this weight.
    Vector rest{}, rest_weight{};
    if (finished) {
      // A row that has no weight when it is finished gives NaN.
      const Vector inverse = 1 / (s.older_weight + s.lam);
      const Vector cos = s.older_weight * inverse, sin = s.lam * inverse;
      *finished = {cos * s.slope - 2 * sin, sin, cos * s.older};

      const Vector lead = -2 - s.slope, rhs = -s.older, left = s.lam * cos;
      const auto [stays, enters] = shares(s.newer_weight, left * lead * lead);
      s.older_weight = s.newer_weight + left * lead * lead;
      s.slope = enters / lead;
      s.older = stays * s.newer + s.slope * rhs;
      rest = rhs - lead * s.newer, rest_weight = left * stays;
    } else {
      s.older = s.newer, s.older_weight = s.newer_weight;
    }
    weight *= s.inverse_largest;
    const auto [stays, enters] = shares(rest_weight, weight);
    s.newer = stays * rest + enters * (y - s.level);
    s.newer_weight = rest_weight + weight;
  }

  // Goes back up, with the last two results in `older` and `newer`.
  void substitute() {
    const Vector nan = all(std::numeric_limits<double>::quiet_NaN());
    for (State& s : std::span(states_, tile_.vectors())) {
      s.newer = s.newer_weight == 0 ? nan : s.newer;
      s.older = s.older_weight == 0 ? nan : s.older - s.slope * s.newer;
    }
    for (int64_t i = m_ - 1; i >= 0; --i) {
      Scalar* const z = z_.write(i);
      for (int64_t v = 0; v < tile_.vectors(); ++v) {
        State& s = states_[v];
        store(z + tile_.lane_of(v), as<Scalar>(s.newer + s.level));
        const Vector delivered = std::exchange(s.newer, s.older);
        if (i < 2) continue;
        const FinishedRow& row = finished(i - 2, v);
        s.older = row.rhs - row.second * delivered - row.first * s.newer;
      }
    }
    z_.flush();
  }

  const BatchLayout& layout_;
  const int64_t m_;
  std::atomic<bool>& is_valid_;
  const Buffer<FinishedRow> finished_;
  Tile<Width> tile_;
  State states_[kMaxLanes / Width];
  Rows y_, lam_, weights_, z_;
};

template <class Scalar, int Width>
bool run(const BatchLayout& layout) {
  // The finished rows of a tile should stay in the last cache.
  constexpr int64_t kWidth = TileRows<Scalar>::kWidth, kFinishedBytes = 4 << 20;
  const int64_t lanes =
      std::clamp<int64_t>(kFinishedBytes / (3 * sizeof(double) * layout.m), kWidth, kMaxLanes);
  std::atomic<bool> is_valid = true;
  for_each_tile<kWidth>(layout, lanes / kWidth, layout.m, [&](const Tile<kWidth>& largest) {
    return TileSmoother<Scalar, Width>(layout, largest.lanes, is_valid);
  });
  return is_valid;
}

}  // namespace

template <>
bool smooth<Isa::CPU_CAPABILITY>(const BatchLayout& layout) {
  return AT_DISPATCH_FLOATING_TYPES(layout.dtype, "whittaker", [&] {
    return layout.lanes < 3 ? run<scalar_t, 1>(layout) : run<scalar_t, kFullWidth<double>>(layout);
  });
}

}  // namespace tsa::cpu
