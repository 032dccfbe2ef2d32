// Writes a stored factor, and turns one into the bands of the inverse.
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/kernels/steps.h"

namespace tsa::cpu {
namespace {

using Words = banded::FactorWords;

template <class Width, class Scalar>
class TileFactorizer {
  using Steps = TileSteps<Width, Scalar>;
  using Lanes = typename Steps::Lanes;
  using Stored = StoredFactor<Width, Scalar>;

 public:
  TileFactorizer(const BatchLayout& layout, Width width, int64_t plane_stride,
                 const Tile<Lanes::kWidth>& largest)
      : layout_(layout), plane_stride_(plane_stride), steps_(width, largest), stored_(width) {}

  void operator()(const Tile<Lanes::kWidth>& tile) {
    const int k = steps_.qr.width.lower;
    const int64_t steps = layout_.m - 1;
    steps_.bind(layout_, steps - k, tile);
    stored_.bind(layout_.at(2 * k + 1, tile.group, tile.first_lane), plane_stride_, steps + 1,
                 tile);
    steps_.start_windows();

    Scalar* out[Stored::kMaxWords];
    for (int64_t t = 0; t <= steps; ++t) {
      for (int w = 0; w < stored_.words(); ++w) out[w] = stored_.planes[w].write(t);
      if (t == steps) break;
      steps_.step(t, [&](int64_t, int64_t lane, const typename Steps::Step& step,
                         const auto* upper) TSA_INLINE {
        Lanes::store(out[Words::kScale] + lane, Lanes::as_value(step.scale));
        Lanes::store(out[Words::kInversePivot] + lane, Lanes::as_value(step.inverse_pivot));
        for (int i = 0; i < k; ++i) {
          Lanes::store(out[Words::kCos + i] + lane, step.cos[i]);
          Lanes::store(out[stored_.first_sin() + i] + lane, step.sin[i]);
        }
        for (int j = 0; j < 2 * k; ++j)
          Lanes::store(out[stored_.first_upper() + j] + lane, upper[j]);
      });
    }

    for (int w = 0; w < stored_.words(); ++w) std::fill_n(out[w], tile.lanes, Scalar(0));
    for (int64_t v = 0; v < tile.vectors(); ++v) {
      const auto& checks = steps_.state(v).checks;
      const int64_t lane = tile.lane_of(v);
      Lanes::store(out[Words::kLargestRow] + lane, Lanes::as_value(checks.largest_row));
      Lanes::store(out[Words::kLargestScale] + lane, Lanes::as_value(checks.largest_scale));
      Lanes::store(out[Words::kLargestInversePivot] + lane,
                   Lanes::as_value(checks.largest_inverse_pivot));
    }
    for (int w = 0; w < stored_.words(); ++w) stored_.planes[w].flush();
  }

 private:
  const BatchLayout& layout_;
  const int64_t plane_stride_;
  Steps steps_;
  Stored stored_;
};

template <class Width, class Scalar>
class TileInverter {
  using Steps = TileSteps<Width, Scalar>;
  using Lanes = typename Steps::Lanes;
  using Qr = typename Steps::Qr;

 public:
  TileInverter(const BatchLayout& layout, Width width, int64_t factor_plane_stride,
               int64_t plane_stride, const Tile<Lanes::kWidth>& largest)
      : layout_(layout),
        factor_plane_stride_(factor_plane_stride),
        plane_stride_(plane_stride),
        qr_{width},
        stored_(width),
        inverses_(largest.vectors() * (qr_.span() + 1)) {}

  void operator()(const Tile<Lanes::kWidth> tile) {
    Lanes lanes;
    const int k = qr_.width.lower, bands = 2 * k + 1;
    const int64_t m = layout_.m;
    stored_.bind(layout_.at(0, tile.group, tile.first_lane), factor_plane_stride_, m + k + 1, tile);
    for (int j = 0; j < bands; ++j)
      bands_[j].bind(layout_.at(1, tile.group, tile.first_lane).moved(j * plane_stride_), m, tile);
    for (int64_t i = 0; i < tile.vectors() * bands; ++i) Qr::start(lanes, inverses_.get()[i], k);

    alignas(64) Scalar discarded[Steps::kMaxLanes];
    for (int64_t t = m + k - 1; t >= 0; --t) {
      Scalar* out[Steps::kMaxBands];
      for (int j = 0; j < bands; ++j) out[j] = t < m ? bands_[j].write(t) : discarded;
      stored_.with_row(t, -2, 0, stored_.words(), [&](const auto& word) TSA_INLINE {
        for (int64_t v = 0; v < tile.vectors(); ++v) {
          const int64_t lane = tile.lane_of(v);
          Local<Width, typename Qr::Step> step;
          typename Qr::Scratch scratch;
          Local<Width, typename Lanes::Value[Steps::kMaxBands]> upper, row;
          stored_.load_rotations(step.value, word, lane);
          stored_.load_upper(upper.value, word, lane);
          qr_.invert(lanes, inverses_.get() + v * bands, step.value, upper.value, row.value,
                     scratch);
          for (int j = 0; j < bands; ++j) Lanes::store(out[j] + lane, row.value[j]);
        }
      });
      for (int j = 0; j < bands; ++j) {
        if (t + j - k < 0 || t + j - k >= m) std::fill_n(out[j], tile.lanes, Scalar(0));
      }
    }
    for (int j = 0; j < bands; ++j) bands_[j].flush();
  }

 private:
  const BatchLayout& layout_;
  const int64_t factor_plane_stride_, plane_stride_;
  const Qr qr_;
  StoredFactor<Width, Scalar> stored_;
  TileRows<Scalar> bands_[Steps::kMaxBands];
  Buffer<typename Qr::Carry> inverses_;
};

template <template <class, class> class Worker, class... Strides>
void run(const BatchLayout& layout, int k, Strides... strides) {
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    with_half_bandwidth<2>(k, [&]<class Width>(Width width) {
      for_each_tile<SimdLanes<Scalar>::kWidth>(
          layout, TileSteps<Width, Scalar>::tile_vectors(layout, 0), layout.m,
          [&](const auto& largest) {
            return Worker<Width, Scalar>(layout, width, strides..., largest);
          });
    });
  });
}

}  // namespace

template <>
void banded_factor<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int k, int64_t plane_stride) {
  run<TileFactorizer>(layout, k, plane_stride);
}

template <>
void banded_invert<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int k,
                                        int64_t factor_plane_stride, int64_t plane_stride) {
  run<TileInverter>(layout, k, factor_plane_stride, plane_stride);
}

}  // namespace tsa::cpu
