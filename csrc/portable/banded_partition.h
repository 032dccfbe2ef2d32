// One partition of a long system, which one lane works on. `Lanes` is described in banded_qr.h.
//
// A partition is n consecutive rows. Number its columns so that row r ends at column r: then it has
// L bands below that and none above. Its rows reach S columns before column 0, the left separator,
// and the last S of its own columns are the right separator. Rotations eliminate the columns
// between, which have full rank in any regular matrix, even if no square block of them has. That
// leaves S rows over the two separators: the partition's share of a much shorter band system.
//
// That first sweep stores no rotations. Once the separators' unknowns are solved, a second sweep
// moves their terms to the right-hand side, repeats the rotations, and substitutes back.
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

  // The band of row t that lies in column `column` of the left separator, or -1 if none does. The
  // entries in such a column are called a spike.
  TSA_KERNEL_FN int band_of_spike(long t, int column) const {
    const long band = qr.width.lower - separator + column - t;
    return band >= 0 ? band : -1;
  }

  // The bands of row t from this one on lie in the partition's own columns. The rotations treat the
  // earlier bands as zeros, but those still count when the row's scale is chosen.
  TSA_KERNEL_FN int first_own_band(long t) const {
    return t < qr.width.lower ? qr.width.lower - t : 0;
  }

  // Entry (row, column) of the S rows that the first sweep leaves, with the columns of the left
  // separator first and then those of the right. Null stands for 0. `spikes` holds the columns of
  // the left separator, each of which the sweep has rotated like a right-hand side.
  TSA_KERNEL_FN const Value* reduced_entry(const typename Qr::Window& window,
                                           const typename Qr::Carry* spikes, int row,
                                           int column) const {
    if (column < separator) return &spikes[column].entries[row];
    return column - separator <= row ? &window.rows[row][column - separator] : nullptr;
  }
};

}  // namespace tsa::banded
