// What the kernels that run portable/banded_qr.h share: its state as tiles, and one step of it.
// tiling.h counts the tiles that are allocated here.
#pragma once

#include "ascend_kernels/banded/row_pipe.h"
#include "csrc/portable/banded_refinement.h"

namespace tsa::ascend {

struct BandSteps {
  using Tile = TileLanes::Value;
  using Qr = banded::GivensQr<banded::AnyWidth, TileLanes>;
  using Refinement = banded::Refinement<TileLanes>;
  using Words = banded::FactorWords;

  TSA_KERNEL_FN BandSteps(AscendC::TPipe& pipe, const SweepTiling& tiling)
      : qr{{tiling.lower, tiling.upper}}, lanes(pipe, tiling), rows(lanes) {
    scratch.lead = lanes.allocate();
    scratch.below = lanes.allocate_vectors();
    scratch.cos = lanes.allocate();
    scratch.sin = lanes.allocate();
    scratch.norm = lanes.allocate_vectors();
    scratch.inverse_norm = lanes.allocate();
    scratch.is_regular = lanes.allocate();
    checks.least_size = lanes.allocate();
    checks.largest_row = lanes.allocate();
    checks.largest_scale = lanes.allocate();
    checks.largest_inverse_pivot = lanes.allocate();
    checks.doubt = lanes.allocate_vectors();
    checks.excess = lanes.allocate_vectors();
    doubtful = lanes.allocate();
    step.size = lanes.allocate();
  }

  TSA_KERNEL_FN void allocate_window() {
    for (int i = 0; i < qr.width.lower; ++i) lanes.allocate(window.rows[i], qr.width.upper + 1 + i);
    own_rotations_ = lanes.allocate(rotation_words());
    own_upper_ = lanes.allocate(qr.span());
  }

  // A stored factor has the words of a step's rotations, and then those of its row of U.
  TSA_KERNEL_FN int rotation_words() const { return Words::kCos + 2 * qr.width.lower; }
  TSA_KERNEL_FN Rows rotations_in(const Rows& factor) const {
    return factor.with_words(0, rotation_words());
  }
  TSA_KERNEL_FN Rows upper_in(const Rows& factor) const {
    return factor.with_words(rotation_words(), qr.span());
  }

  // These point `step` and `upper` at consecutive words of a row in the pipe's buffer, so that they
  // are read or written there without a copy.
  TSA_KERNEL_FN void place_rotations(Tile first) {
    const int32_t word = lanes.count();
    step.scale = first + Words::kScale * word;
    step.inverse_pivot = first + Words::kInversePivot * word;
    for (int i = 0; i < qr.width.lower; ++i) {
      step.cos[i] = first + (Words::kCos + i) * word;
      step.sin[i] = step.cos[i] + qr.width.lower * word;
    }
  }
  TSA_KERNEL_FN void place_upper(Tile first) {
    for (int j = 0; j < qr.span(); ++j) upper[j] = first + j * lanes.count();
  }

  // Starts a sweep down, with `step` and `upper` on tiles of their own.
  TSA_KERNEL_FN void start_window() {
    qr.start(lanes, window);
    place_rotations(own_rotations_);
    place_upper(own_upper_);
  }

  // Takes in the pipe's first inputs as a row, with zeros for the bands before `first_band`.
  TSA_KERNEL_FN void rotate(bool is_real_row, int first_band = 0) {
    Tile row[kMaxBands];
    for (int j = 0; j <= qr.span(); ++j) row[j] = j < first_band ? lanes.zeros() : rows.input(j);
    qr.find_step(lanes, step, window, row, checks.least_size, scratch);
    if (is_real_row) Refinement::observe(lanes, checks, step);
    qr.apply_to_matrix(lanes, window, step, row, upper, scratch);
  }

  TSA_KERNEL_FN Rows band(const Bands& bands, int j, int64_t m, const BatchTiles& tile) const {
    return rows_of(bands.arrays[j], m, tile).within_matrix(j - qr.width.lower);
  }

  // These copy between tiles and the rows of the first `count` steps.
  TSA_KERNEL_FN void load(const Rows& from, int count, const Tile* tiles) {
    rows.read(from);
    for (rows.start(0, count); rows.next();) lanes.copy(tiles[rows.step()], rows.input(0));
  }
  TSA_KERNEL_FN void store(const Rows& to, int count, const Tile* tiles) {
    rows.write(to);
    for (rows.start(0, count); rows.next();) lanes.copy(rows.output(0), tiles[rows.step()]);
  }

  const Qr qr;
  TileLanes lanes;
  RowPipe rows;
  Qr::Window window;
  Qr::Step step;
  Qr::Scratch scratch;
  Refinement::State checks;
  Tile upper[Qr::kMaxSpan], doubtful;

 private:
  Tile own_rotations_, own_upper_;
};

}  // namespace tsa::ascend
