// The bands of -u v^T in one pass, so that u and v are read from memory once.
#include "csrc/cpu/banded_kernels.h"
#include "csrc/cpu/kernels/banded_tiles.h"

namespace tsa::cpu {
namespace {

template <class Scalar>
class TileGradients {
  using Lanes = SimdLanes<Scalar>;
  static constexpr int64_t kWidth = Lanes::kWidth;

 public:
  TileGradients(const BatchLayout& layout, c10::IntArrayRef offsets, int64_t band_stride)
      : layout_(layout),
        offsets_(offsets),
        band_bytes_(band_stride * c10::elementSize(layout.dtype)),
        shifted_v_(offsets.size()),
        bands_(offsets.size()) {}

  void operator()(const Tile<kWidth> tile) {
    const int64_t m = layout_.m;
    u_.bind(layout_.at(0, tile.group, tile.first_lane), m, tile);
    Strided band = layout_.at(2, tile.group, tile.first_lane);
    for (size_t j = 0; j < offsets_.size(); ++j) {
      shifted_v_[j].bind(layout_.at(1, tile.group, tile.first_lane), m, tile);
      bands_[j].bind(band, m, tile);
      band.data = static_cast<char*>(band.data) + band_bytes_;
    }

    for (int64_t row = 0; row < m; ++row) {
      const Scalar* u = u_.read(row);
      for (size_t j = 0; j < offsets_.size(); ++j) {
        Scalar* target = bands_[j].write(row);
        if (offsets_[j] < -row || offsets_[j] >= m - row) {
          std::fill_n(target, tile.lanes, Scalar(0));
          continue;
        }
        const Scalar* v = shifted_v_[j].read(row + offsets_[j]);
        for (int64_t vector = 0; vector < tile.vectors(); ++vector) {
          const int64_t lane = tile.lane_of(vector);
          typename Lanes::Value product;
          Lanes::fill(product, 0);
          Lanes::sub_product(product, Lanes::load(u + lane), Lanes::load(v + lane));
          Lanes::store(target + lane, product);
        }
      }
    }
    for (TileRows<Scalar>& rows : bands_) rows.flush();
  }

 private:
  const BatchLayout& layout_;
  const c10::IntArrayRef offsets_;
  const int64_t band_bytes_;
  TileRows<Scalar> u_;
  std::vector<TileRows<Scalar>> shifted_v_, bands_;
};

}  // namespace

template <>
void band_gradients<Isa::CPU_CAPABILITY>(const BatchLayout& layout, c10::IntArrayRef offsets,
                                         int64_t band_stride) {
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    // Long rows stream best, but staged ones must fit the cache.
    const bool is_dense = std::ranges::all_of(std::array{0, 1, 2}, [&](int operand) {
      return TileRows<Scalar>::is_dense(layout.at(operand, 0, 0));
    });
    for_each_tile<SimdLanes<Scalar>::kWidth>(
        layout, is_dense ? 4096 : 16, [&](const auto& /*largest*/) {
          return TileGradients<Scalar>(layout, offsets, band_stride);
        });
  });
}

}  // namespace tsa::cpu
