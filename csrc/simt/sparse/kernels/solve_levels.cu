// A sparse triangular solve. A block takes a slab of columns through the levels, tile by tile, with
// two barriers for each. First all threads bring the tile on chip, multiplying each entry whose
// unknown is solved. Then teams sum the rows of a wide level; thin levels, as in a chain, are
// substituted by one thread for each column, without loads from global memory.
#include "csrc/simt/kernels/common.h"
// These must come second, because they use the TSA_ macros that the include above defines.
#include "csrc/portable/sparse_levels.h"
#include "csrc/simt/sparse/kernels/solve_arguments.h"

namespace tsa::simt {

template <class T>
TSA_KERNEL_FN T quotient(T x, T y) {
  return x / y;
}

// Smith's method, which does not square the divisor.
template <class Number>
TSA_KERNEL_FN Complex<Number> quotient(Complex<Number> x, Complex<Number> y) {
  if (absolute(y.re) < absolute(y.im)) x = {x.im, -x.re}, y = {y.im, -y.re};
  const Number ratio = y.im / y.re, divisor = y.re + y.im * ratio;
  return {(x.re + x.im * ratio) / divisor, (x.im - x.re * ratio) / divisor};
}

template <class T>
struct StagedTile {
  static constexpr int kTerms = LevelArgs::kTermBytes / sizeof(T), kRows = kTerms / kSolveRowWork;

  T terms[kTerms];          // [entry, column]: value times unknown, or the value if own_row >= 0
  T rest[kRows];            // [row, column]: b, less the earlier pieces of a long row
  int16_t own_row[kTerms];  // the row of this tile that an entry uses, or -1
  int32_t ends[kRows], rows[kRows];
  LevelTile coming;
};

struct GlobalSchedule {
  TSA_GLOBAL const int32_t *levels, *crow;

  TSA_KERNEL_FN int32_t level_start(int32_t level) const { return levels[level]; }
  TSA_KERNEL_FN int32_t row_start(int32_t row) const { return crow[row]; }
};

template <class T>
struct SlabSolver {
  TSA_ARGUMENT LevelArgs& args;
  TSA_SHARED StagedTile<T>& staged;
  TSA_GLOBAL const T *values, *b;
  TSA_GLOBAL T* out;
  int shift, columns;
  LevelTile tile;

  TSA_KERNEL_FN int column_of(int item) const { return item & ((1 << shift) - 1); }

  TSA_KERNEL_FN void announce(LevelTile next) const {
    staged.coming.kind = next.kind;
    staged.coming.first_row = next.first_row;
    staged.coming.rows = next.rows;
    staged.coming.first_entry = next.first_entry;
    staged.coming.entries = next.entries;
  }

  TSA_KERNEL_FN bool take_announced() {
    tile.kind = staged.coming.kind;
    tile.first_row = staged.coming.first_row;
    tile.rows = staged.coming.rows;
    tile.first_entry = staged.coming.first_entry;
    tile.entries = staged.coming.entries;
    return tile.kind != LevelTile::kEnd;
  }

  // The loads are unconditional, so that none waits for a branch. Threads past the end load the
  // last item again, and an unknown that this tile has yet to solve is loaded and ignored.
  TSA_KERNEL_FN void stage_entries() const {
    constexpr int kAtOnce = 4;
    const int items = tile.entries << shift;
    for (int first = threadIdx.x; first < items; first += kAtOnce * blockDim.x) {
      int32_t own_rows[kAtOnce];
      T factors[kAtOnce], unknowns[kAtOnce];
      TSA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int item = lesser<int>(first + i * blockDim.x, items - 1);
        const int32_t entry = tile.first_entry + (item >> shift);
        const int32_t used = array_at<int32_t>(args.col)[entry];
        factors[i] = values[array_at<int32_t>(args.order)[entry]];
        own_rows[i] = array_at<int32_t>(args.places)[used] - tile.first_row;
        unknowns[i] = out[used * args.width + lesser(column_of(item), columns - 1)];
      }
      TSA_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int item = first + i * blockDim.x;
        if (item >= items) continue;
        staged.terms[item] = own_rows[i] < 0 ? factors[i] * unknowns[i] : factors[i];
        if (column_of(item) == 0) staged.own_row[item >> shift] = greater(own_rows[i], -1);
      }
    }
  }

  TSA_KERNEL_FN void stage_rows() const {
    TSA_GLOBAL const int32_t* crow = array_at<int32_t>(args.crow) + tile.first_row;
    for (int item = threadIdx.x; item < tile.rows << shift; item += blockDim.x) {
      const int row = item >> shift;
      const int32_t original = array_at<int32_t>(args.rows)[tile.first_row + row];
      if (crow[row] >= tile.first_entry) {
        staged.rest[item] = b[original * args.width + lesser(column_of(item), columns - 1)];
      }
      if (column_of(item) > 0) continue;
      staged.rows[row] = original;
      staged.ends[row] = lesser(crow[row + 1] - tile.first_entry, tile.entries);
    }
  }

  TSA_KERNEL_FN bool has_diagonals() const {
    return !args.unit && tile.kind != LevelTile::kRowPiece;
  }

  TSA_KERNEL_FN T term(int entry, int column) const {
    return staged.terms[(entry << shift) + column];
  }

  TSA_KERNEL_FN void finish_row(int row, int column, T sum) const {
    const int item = (row << shift) + column;
    const T before = staged.rest[item];
    T x = before - sum;
    if (has_diagonals()) x = quotient(x, term(staged.ends[row] - 1, column));
    staged.rest[item] = x;
    if (tile.kind != LevelTile::kRowPiece && column < columns) {
      out[staged.rows[row] * args.width + column] = x;
    }
  }

  TSA_KERNEL_FN void substitute_at_once() const {
    const int items = tile.rows << shift, threads = blockDim.x;
    int team = 1;
    while (team < kWarp && 2 * team * items <= threads && team * tile.rows < tile.entries)
      team *= 2;
    const int member = threadIdx.x & (team - 1), lane = threadIdx.x % kWarp;
    for (int thread = threadIdx.x; thread - lane < items * team; thread += threads) {
      const int item = thread / team, row = item >> shift;
      T sum{};
      if (item < items) {
        const int end = staged.ends[row] - has_diagonals();
        for (int entry = (row > 0 ? staged.ends[row - 1] : 0) + member; entry < end;
             entry += team) {
          sum = sum + term(entry, column_of(item));
        }
      }
      sum = team_sum(sum, team);
      if (item < items && member == 0) finish_row(row, column_of(item), sum);
    }
  }

  TSA_KERNEL_FN void substitute_in_order(int column) const {
    const int diagonals = has_diagonals();
    for (int row = 0, entry = 0; row < tile.rows; ++row, entry += diagonals) {
      T sum{};
      for (const int end = staged.ends[row] - diagonals; entry < end; ++entry) {
        const int own = staged.own_row[entry];
        T product = term(entry, column);
        if (own >= 0) {
          const T unknown = staged.rest[(own << shift) + column];
          product = product * unknown;
        }
        sum = sum + product;
      }
      finish_row(row, column, sum);
    }
  }
};

// A struct cannot be constructed in the 950's on-chip memory, so shared memory is declared as an
// array of T and cast to a StagedTile.
template <class T>
struct SolveLevels : Kernel<LevelArgs, T, (sizeof(StagedTile<T>) - 1) / sizeof(T) + 1> {
  // A level with less work than this is solved row by row. One thread does about this much on chip
  // in the time that another tile's loads and barriers would take.
  static constexpr int kWideWork = 96;

  static TSA_KERNEL_FN void run(TSA_ARGUMENT LevelArgs& args, TSA_SHARED T* shared) {
    const SolveSplit split{args.split.first_level, args.split.end_level, args.split.parts,
                           args.split.tile_work};
    const int64_t tasks = args.groups * args.slabs * split.parts, each = args.size * args.width;
    // The last thread finds the next tile while the first threads substitute.
    const bool cuts = threadIdx.x == blockDim.x - 1;
    for (int64_t task = blockIdx.x; task < tasks; task += gridDim.x) {
      const int64_t group = task / split.parts / args.slabs;
      const int64_t column = task / split.parts % args.slabs << args.shift;
      SlabSolver<T> solver{args,
                           *reinterpret_cast<TSA_SHARED StagedTile<T>*>(shared),
                           array_at<T>(args.values) + group * args.value_count,
                           array_at<T>(args.x) + (args.x_is_shared ? 0 : group) * each + column,
                           array_at<T>(args.out) + group * each + column,
                           args.shift,
                           static_cast<int>(lesser<int64_t>(args.width - column, 1 << args.shift))};
      LevelTiles<GlobalSchedule, kWideWork> tiles(
          {array_at<int32_t>(args.levels), array_at<int32_t>(args.crow)}, split,
          task % split.parts);
      if (cuts) solver.announce(tiles.next());
      sync_block();
      while (solver.take_announced()) {
        solver.stage_entries();
        solver.stage_rows();
        sync_block();
        if (solver.tile.kind != LevelTile::kThinLevels) {
          solver.substitute_at_once();
        } else if (static_cast<int>(threadIdx.x) < solver.columns) {
          solver.substitute_in_order(threadIdx.x);
        }
        if (cuts) solver.announce(tiles.next());
        sync_block();
      }
      sync_block();
    }
  }
};

void solve_levels(const LevelArgs& args, Grid grid) {
  with_compute_type(args.dtype,
                    [&](auto* type) { launch<SolveLevels<Pointee<decltype(type)>>>(args, grid); });
}

}  // namespace tsa::simt
