// The two sweeps of portable/banded_partition.h, with one partition per SIMD lane.
#include "csrc/cpu/banded/kernels.h"
#include "csrc/cpu/banded/kernels/steps.h"
#include "csrc/portable/banded_partition.h"

namespace tsa::cpu {
namespace {

template <class Width, class Scalar>
class PartitionSweeps {
  using Steps = TileSteps<Width, Scalar>;
  using Lanes = typename Steps::Lanes;
  using Value = typename Lanes::Value;
  using Real = typename Lanes::Real;
  using Qr = typename Steps::Qr;
  using Carry = typename Qr::Carry;
  using Rows = typename Steps::Rows;

  static constexpr int64_t kWidth = Lanes::kWidth;

 public:
  PartitionSweeps(const BatchLayout& layout, Width width, int separator, int64_t rows,
                  const Tile<kWidth>& largest)
      : layout_(layout),
        rows_(rows),
        partition_{{width}, separator},
        steps_(width, largest),
        carries_(largest.vectors() * (separator + 1)) {}

  void reduce(const Tile<kWidth>& tile, int64_t plane_stride) {
    Lanes lanes;
    const int s = separator();
    start(tile);
    sweep_down([&](const Scalar* const* spikes, const Scalar* b, int64_t v, int64_t lane,
                   const auto& step, const Value*) TSA_INLINE {
      for (int column = 0; column <= s; ++column) {
        Value y;
        typename Qr::Scratch scratch;
        steps_.qr.rotate_rhs(lanes, carries(v)[column], step,
                             Lanes::load((column < s ? spikes[column] : b) + lane), y, scratch);
      }
    });

    Value zero;
    Lanes::fill(zero, 0);
    for (int column = 0; column < 2 * s; ++column) {
      write(operand(1).moved(column * plane_stride), s, [&](int row, int64_t v) {
        const Value* entry =
            partition_.reduced_entry(steps_.state(v).window, carries(v), row, column);
        return entry ? *entry : zero;
      });
    }
    write(operand(2), s, [&](int row, int64_t v) { return carries(v)[s].entries[row]; });
    write(operand(3), 1, [&](int, int64_t v) {
      Real doubtful, scratch;
      Steps::Refinement::decide(lanes, banded::Decision::kSuspect, steps_.state(v).checks, doubtful,
                                scratch);
      return Lanes::as_value(steps_.state(v).checks.doubt);
    });
  }

  void expand(const Tile<kWidth>& tile) {
    Lanes lanes;
    const Qr qr = steps_.qr;
    const int s = separator(), lower = qr.width.lower;
    const int64_t vectors = tile.vectors();
    start(tile);
    // Both separators fit one staged block, so these pointers stay valid.
    const Scalar* known[2 * Width::kMaxLower];
    other_.bind(operand(1), 2 * s, tile);
    for (int i = 0; i < 2 * s; ++i) known[i] = other_.read(i);

    Value* kept = kept_.reserve((rows_ + lower) * (lower + 1) * vectors);
    sweep_down([&](const Scalar* const* spikes, const Scalar* b, int64_t v, int64_t lane,
                   const auto& step, const Value* upper) TSA_INLINE {
      Value rhs = Lanes::load(b + lane), y;
      if (spikes[s - 1] != Steps::kZeros.data()) {
        for (int i = 0; i < s; ++i)
          Lanes::sub_product(rhs, Lanes::load(spikes[i] + lane), Lanes::load(known[i] + lane));
      }
      typename Qr::Scratch scratch;
      qr.rotate_rhs(lanes, *carries(v), step, rhs, y, scratch);
      *kept++ = y;
      TSA_UNROLL_BANDS
      for (int j = 0; j < lower; ++j) *kept++ = upper[j];
    });

    for (int64_t v = 0; v < vectors; ++v) {
      Qr::start(lanes, *carries(v), lower);
      for (int i = 0; i < s; ++i)
        carries(v)->entries[i] = Lanes::load(known[s + i] + tile.lane_of(v));
    }
    x_.bind(operand(2), rows_, tile);
    for (int i = s - 1; i >= 0; --i) std::copy_n(known[s + i], tile.lanes, x_.write(rows_ - s + i));
    for (int64_t row = rows_ - s - 1; row >= 0; --row) {
      Scalar* target = x_.write(row);
      for (int64_t v = vectors - 1; v >= 0; --v) {
        kept -= lower + 1;
        Value x = kept[0];
        qr.back_substitute(lanes, *carries(v), kept + 1, x);
        Lanes::store(target + tile.lane_of(v), x);
      }
    }
    x_.flush();
  }

 private:
  int separator() const { return Width::kIsFixed ? steps_.qr.width.lower : partition_.separator; }
  Carry* carries(int64_t vector) const { return carries_.get() + vector * (separator() + 1); }

  // The operands that follow the bands in the layout. Index 0 is b.
  Strided operand(int index) const {
    return layout_.at(steps_.qr.span() + 1 + index, steps_.tile.group, steps_.tile.first_lane);
  }

  void start(const Tile<kWidth>& tile) {
    Lanes lanes;
    steps_.bind(layout_, rows_, tile);
    steps_.start_windows();
    b_.bind(operand(0), rows_, tile);
    for (int64_t i = 0; i < tile.vectors() * (separator() + 1); ++i)
      Qr::start(lanes, carries_.get()[i], steps_.qr.width.lower);
  }

  // Calls `use(spikes, b, vector, lane, step, upper)` for each step and vector. `spikes` points to
  // the row's entries in the left separator.
  template <class Use>
  TSA_KERNEL_FN void sweep_down(const Use& use) {
    const int lower = steps_.qr.width.lower, s = separator();
    const Scalar* const zeros = Steps::kZeros.data();
    for (int64_t t = 0; t < rows_ + lower - s; ++t) {
      const Scalar *own[Steps::kMaxBands], *spikes[Width::kMaxLower],
          *b = t < rows_ ? b_.read(t) : zeros;
      for (int j = 0; j <= lower; ++j)
        own[j] = t < rows_ && j >= partition_.first_own_band(t) ? steps_.bands[j].read(t) : zeros;
      for (int column = 0; column < s; ++column) {
        const int band = partition_.band_of_spike(t, column);
        spikes[column] = band < 0 ? zeros : steps_.bands[band].read(t);
      }
      if (t <= lower) count_towards_size(spikes);
      steps_.step(own, t < rows_,
                  [&](int64_t v, int64_t lane, const auto& step, const Value* upper)
                      TSA_INLINE { use(spikes, b, v, lane, step, upper); });
    }
  }

  void count_towards_size(const Scalar* const* spikes) {
    for (int64_t v = 0; v < steps_.tile.vectors(); ++v) {
      Real &least = steps_.state(v).checks.least_size, size;
      Lanes::fill(least, Qr::Limits::kSmallest);
      for (int column = 0; column < separator(); ++column) {
        Lanes::magnitude(size, Lanes::load(spikes[column] + steps_.tile.lane_of(v)));
        Lanes::max(least, least, size);
      }
    }
  }

  template <class ValueOf>
  void write(const Strided& operand, int rows, const ValueOf& value_of) {
    other_.bind(operand, rows, steps_.tile);
    for (int row = 0; row < rows; ++row) {
      Scalar* target = other_.write(row);
      for (int64_t v = 0; v < steps_.tile.vectors(); ++v)
        Lanes::store(target + steps_.tile.lane_of(v), value_of(row, v));
    }
    other_.flush();
  }

  const BatchLayout& layout_;
  const int64_t rows_;
  const banded::Partition<Width, Lanes> partition_;
  Steps steps_;
  Rows b_, x_, other_;
  Buffer<Carry> carries_;
  Scratch<Value> kept_;
};

// Calls `sweep(sweeps, tile)` on every tile.
template <class Sweep>
void for_each_partition_tile(const BatchLayout& layout, int64_t rows, int lower, int separator,
                             const Sweep& sweep) {
  with_compute_type(layout.dtype, [&]<class Scalar>() {
    const auto run = [&]<class Width>(Width width) {
      for_each_tile<SimdLanes<Scalar>::kWidth>(
          layout, /*max_vectors=*/2, /*work=*/4 * rows, [&](const auto& largest) {
            return [&sweep, sweeps = PartitionSweeps<Width, Scalar>(layout, width, separator, rows,
                                                                    largest)](
                       const auto& tile) mutable { sweep(sweeps, tile); };
          });
    };
    if constexpr (kHasFixedWidths && !c10::is_complex<Scalar>::value) {
      if (lower == separator && lower == 2) return run(banded::FixedWidth<2, 0>());
      if (lower == separator && lower == 4) return run(banded::FixedWidth<4, 0>());
    }
    run(banded::AnyWidth{lower, 0});
  });
}

}  // namespace

template <>
void partitions_reduce<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int64_t rows, int lower,
                                            int separator, int64_t plane_stride) {
  for_each_partition_tile(layout, rows, lower, separator, [&](auto& sweeps, const auto& tile) {
    sweeps.reduce(tile, plane_stride);
  });
}

template <>
void partitions_expand<Isa::CPU_CAPABILITY>(const BatchLayout& layout, int lower, int separator) {
  for_each_partition_tile(layout, layout.m, lower, separator,
                          [](auto& sweeps, const auto& tile) { sweeps.expand(tile); });
}

}  // namespace tsa::cpu
