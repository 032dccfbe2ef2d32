// The part of a long system that one lane takes. `Lanes` is described in banded_qr.h.
//
// A partition is n consecutive rows. Number its columns so that row r ends at column r: then it has
// L bands below that and none above. Its rows reach S columns before column 0, the left separator,
// and the last S of its own columns are the right separator. Rotations eliminate the columns
// between, which have full rank in any regular matrix, even if no square block of them has. That
// leaves S rows over the two separators: the partition's share of a much shorter band system.
//
// Nothing is stored meanwhile. Once the separators are known, a second sweep repeats the rotations
// on the right-hand side that they leave, and substitutes back.
//
// Both sweeps have n + L - S steps; the last L - S take in zero rows.
#pragma once

#include "csrc/portable/banded_qr.h"

namespace tsa::banded {

template <class Width, class Lanes>
struct Partition {
  using Qr = GivensQr<Width, Lanes>;
  using Value = typename Lanes::Value;

  Qr qr;  // of width (L, 0)
  int separator;

  // The band of row t that lies in column `column` of the left separator, or -1.
  TSA_KERNEL_FN int band_of_spike(long t, int column) const {
    const long band = qr.width.lower - separator + column - t;
    return band >= 0 ? band : -1;
  }

  // The bands of row t from this one on lie in the partition's own columns. To the rotations, the
  // others are zeros, but they count towards the row's size.
  TSA_KERNEL_FN int first_own_band(long t) const {
    return t < qr.width.lower ? qr.width.lower - t : 0;
  }

  // After the first sweep, which rotates each column of the left separator like a right-hand side
  // into `spikes`: entry `column` of remaining row `row`, counting over both separators. Null is 0.
  TSA_KERNEL_FN const Value* reduced_entry(const typename Qr::Window& window,
                                           const typename Qr::Carry* spikes, int row,
                                           int column) const {
    if (column < separator) return &spikes[column].entries[row];
    return column - separator <= row ? &window.rows[row][column - separator] : nullptr;
  }
};

}  // namespace tsa::banded
