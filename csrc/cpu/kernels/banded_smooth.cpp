// The Whittaker smoother as least squares, by Givens rotations without square roots, in double.
//
// A row of the factor is a weight d, the entries of a unit upper triangle and a right-hand side.
// Each step takes in the second difference that ends at the next point, and then that point.
// Weights are only ever added and multiplied, so a large lam cannot cancel them.
#include "csrc/cpu/banded_kernels.h"
#include "csrc/cpu/kernels/banded_tiles.h"

namespace tsa::cpu {
namespace {

constexpr int64_t kLanes = 64;

// The two rows that are still open: z[i - 1] + slope z[i] = older, and z[i] = newer.
struct Systems {
  double inverse_largest[kLanes], level[kLanes], lam[kLanes];
  double older_weight[kLanes], slope[kLanes], older[kLanes], newer_weight[kLanes], newer[kLanes];
};

template <class Scalar>
class TileSmoother {
  static constexpr int64_t kWidth = SimdLanes<Scalar>::kWidth;
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

 public:
  TileSmoother(const BatchLayout& layout, const Tile<kWidth>& largest, std::atomic<bool>& is_valid)
      : layout_(layout), m_(layout.m), is_valid_(is_valid), kept_(3 * m_ * largest.lanes) {}

  void operator()(const Tile<kWidth>& tile) {
    lanes_ = tile.lanes;
    for (int index = 0; TileRows<Scalar>* rows : {&y_, &lam_, &weights_, &z_}) {
      rows->bind(layout_.at(index++, tile.group, tile.first_lane), rows == &lam_ ? 1 : m_, tile);
    }
    Systems systems{};
    if (!measure(systems)) is_valid_ = false;
    for (int64_t i = 0; i < m_; ++i) i < 2 ? take_in<false>(systems, i) : take_in<true>(systems, i);
    substitute(systems);
  }

 private:
  // Neither the scale of the weights nor the level changes z. The level is the weightiest point.
  bool measure(Systems& s) {
    double largest[kLanes] = {};
    int is_negative = 0;
    for (int64_t i = 0; i < m_; ++i) {
      const Scalar *y = y_.read(i), *weights = weights_.read(i);
#pragma omp simd reduction(| : is_negative)
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        const double value = y[lane], given = weights[lane], weight = value == value ? given : 0;
        const double level = s.level[lane], before = largest[lane];
        is_negative |= weight < 0;
        s.level[lane] = weight > before ? value : level;
        largest[lane] = weight > before ? weight : before;
      }
    }
    const Scalar* lam = lam_.read(0);
    for (int64_t lane = 0; lane < lanes_; ++lane) {
      is_negative |= lam[lane] < 0;
      s.inverse_largest[lane] = 1 / std::max(largest[lane], std::numeric_limits<double>::min());
      s.lam[lane] = lam[lane] * s.inverse_largest[lane];
    }
    return !is_negative;
  }

  // The shares of two weights in their sum. With no weight at all, the first keeps its place.
  static TSA_KERNEL_FN std::pair<double, double> shares(double first, double second) {
    const double sum = first + second;
    const bool is_empty = sum < std::numeric_limits<double>::min();
    const double inverse = 1 / (is_empty ? 1 : sum);
    return {(is_empty ? 1 : first) * inverse, second * inverse};
  }

  template <bool HasDifference>
  void take_in(Systems& s, int64_t i) {
    const Scalar *y = y_.read(i), *weights = weights_.read(i);
    double* const kept = HasDifference ? kept_row(i - 2) : nullptr;
    const int64_t lanes = lanes_;
#pragma omp simd
    for (int64_t lane = 0; lane < lanes; ++lane) {
      // What is left of the difference: z[i] = rest, with this weight.
      double rest = 0, rest_weight = 0;
      if constexpr (HasDifference) {
        // A row that has no weight when it is finished gives NaN.
        const double inverse = 1 / (s.older_weight[lane] + s.lam[lane]);
        const double cos = s.older_weight[lane] * inverse, sin = s.lam[lane] * inverse;
        kept[lane] = cos * s.older[lane];
        kept[lanes + lane] = cos * s.slope[lane] - 2 * sin;
        kept[2 * lanes + lane] = sin;

        const double lead = -2 - s.slope[lane], rhs = -s.older[lane], weight = s.lam[lane] * cos;
        const double sum = s.newer_weight[lane] + weight * lead * lead;
        const auto [stays, enters] = shares(s.newer_weight[lane], weight * lead * lead);
        s.slope[lane] = enters / lead;
        s.older[lane] = stays * s.newer[lane] + s.slope[lane] * rhs;
        s.older_weight[lane] = sum;
        rest = rhs - lead * s.newer[lane], rest_weight = weight * stays;
      } else {
        s.older[lane] = s.newer[lane], s.older_weight[lane] = s.newer_weight[lane];
      }
      const double value = y[lane], given = weights[lane], level = s.level[lane];
      const double weight = (value == value ? given : 0) * s.inverse_largest[lane];
      const auto [stays, enters] = shares(rest_weight, weight);
      s.newer[lane] = stays * rest + enters * ((value == value ? value : level) - level);
      s.newer_weight[lane] = rest_weight + weight;
    }
  }

  // Goes back up, with the last two results in `older` and `newer`.
  void substitute(Systems& s) {
    const int64_t lanes = lanes_;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (s.newer_weight[lane] == 0) s.newer[lane] = kNan;
      s.older[lane] =
          s.older_weight[lane] == 0 ? kNan : s.older[lane] - s.slope[lane] * s.newer[lane];
    }
    for (int64_t i = m_ - 1; i >= 0; --i) {
      Scalar* const z = z_.write(i);
      for (int64_t lane = 0; lane < lanes; ++lane) z[lane] = s.newer[lane] + s.level[lane];
      if (i < 2) {
        std::copy_n(s.older, lanes, s.newer);
        continue;
      }
      const double* const kept = kept_row(i - 2);
#pragma omp simd
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const double next = kept[lane] - kept[2 * lanes + lane] * s.newer[lane] -
                            kept[lanes + lane] * s.older[lane];
        s.newer[lane] = s.older[lane], s.older[lane] = next;
      }
    }
    z_.flush();
  }

  double* kept_row(int64_t i) const { return kept_.get() + 3 * i * lanes_; }

  const BatchLayout& layout_;
  const int64_t m_;
  std::atomic<bool>& is_valid_;
  const Buffer<double> kept_;
  int64_t lanes_;
  TileRows<Scalar> y_, lam_, weights_, z_;
};

}  // namespace

template <>
bool smooth<Isa::CPU_CAPABILITY>(const BatchLayout& layout) {
  std::atomic<bool> is_valid = true;
  AT_DISPATCH_FLOATING_TYPES(at::toOpMathType(layout.dtype), "smooth", [&] {
    constexpr int64_t kWidth = SimdLanes<scalar_t>::kWidth;
    for_each_tile<kWidth>(layout, kLanes / kWidth, layout.m, [&](const Tile<kWidth>& largest) {
      return TileSmoother<scalar_t>(layout, largest, is_valid);
    });
  });
  return is_valid;
}

}  // namespace tsa::cpu
