// Cuts the levels of a sparse triangle into tiles that fit on chip, as the solve reaches them. Rows
// are numbered in the order in which they are solved.
#pragma once

#include "csrc/portable/portable.h"
#include "csrc/portable/sparse_split.h"

namespace tsa {

struct LevelTile {
  enum Kind : int32_t {
    kWide,        // rows of one level
    kRowPiece,    // part of a row too long for a tile; a later tile has the diagonal
    kThinLevels,  // rows of several small levels, which may depend on one another
    kEnd
  };

  Kind kind;
  int32_t first_row, rows, first_entry, entries;
  int32_t solved;  // rows before this are solved, and the tile uses no others but its own
};

// `Schedule` has level_start(level) and row_start(row). A level with less work than `WideWork` is
// thin, and is better solved one row at a time. `WideWork` must not exceed the work of a tile.
template <class Schedule, int32_t WideWork>
class LevelTiles {
 public:
  TSA_KERNEL_FN LevelTiles(Schedule schedule, SolveSplit split, int32_t part)
      : schedule_(schedule), split_(split), level_(split.first_level) {
    const int32_t first = schedule_.level_start(level_);
    const int32_t end = schedule_.level_start(split.end_level);
    const int64_t before = work_before(first), work = work_before(end) - before;
    row_ = part == 0 ? first : last_within(first, end, before + work * part / split.parts);
    end_row_ = last_within(first, end, before + work * (part + 1) / split.parts);
    entry_ = schedule_.row_start(row_);
  }

  TSA_KERNEL_FN LevelTile next() {
    const int32_t solved = split_.parts > 1 ? schedule_.level_start(split_.first_level) : row_;
    LevelTile tile{LevelTile::kEnd, row_, 0, entry_, 0, solved};
    if (row_ == end_row_) return tile;

    const int64_t done = entry_ + int64_t{kSolveRowWork} * row_, full = done + split_.tile_work;
    const int32_t level_end = start_of(level_ + 1);
    if (work_before(level_end) - done < WideWork) {
      tile.kind = LevelTile::kThinLevels;
      row_ = pass_thin_levels(done, full);
    } else {
      const int32_t most = split_.tile_work / kSolveRowWork;
      row_ = last_within(row_, level_end - row_ < most ? level_end : row_ + most, full);
      tile.kind = row_ > tile.first_row ? LevelTile::kWide : LevelTile::kRowPiece;
      if (row_ == level_end) ++level_;
    }
    const bool is_piece = tile.kind == LevelTile::kRowPiece;
    tile.rows = is_piece ? 1 : row_ - tile.first_row;
    tile.entries = is_piece ? split_.tile_work - kSolveRowWork : schedule_.row_start(row_) - entry_;
    entry_ += tile.entries;
    return tile;
  }

 private:
  TSA_KERNEL_FN int64_t work_before(int32_t row) const {
    return schedule_.row_start(row) + int64_t{kSolveRowWork} * row;
  }

  TSA_KERNEL_FN int32_t start_of(int32_t level) const {
    const int32_t row = schedule_.level_start(level);
    return row < end_row_ ? row : end_row_;
  }

  // The last row from `first` to `last` with at most `work` before it, or else `first`.
  TSA_KERNEL_FN int32_t last_within(int32_t first, int32_t last, int64_t work) const {
    for (int32_t probe = last; first < last; probe = last - (last - first) / 2) {
      if (work_before(probe) <= work) {
        first = probe;
      } else {
        last = probe - 1;
      }
    }
    return first;
  }

  // Stops at a wide level or a full tile, and returns the row there.
  TSA_KERNEL_FN int32_t pass_thin_levels(int64_t work, int64_t full) {
    int32_t step = 32;  // passing many levels at once saves most reads when all are tiny
    while (step > 0 && level_ < split_.end_level && work + WideWork <= full) {
      const int32_t next = step < split_.end_level - level_ ? level_ + step : split_.end_level;
      const int64_t next_work = work_before(start_of(next));
      if (next_work - work < WideWork) {
        level_ = next;
        work = next_work;
      } else {
        step /= 2;
      }
    }
    return start_of(level_);
  }

  const Schedule schedule_;
  const SolveSplit split_;
  int32_t level_, row_, end_row_, entry_;
};

}  // namespace tsa
