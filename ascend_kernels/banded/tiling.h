// Tiling and entry points of the banded kernels.
#pragma once

#include <algorithm>

#include "ascend_kernels/common/device.h"
#include "csrc/portable/banded_factor.h"

namespace tsa::ascend {

constexpr int32_t kMaxBands = 2 * banded::kMaxHalfBandwidth + 1;

// A contiguous [groups, rows, batch] array. Only partitions have more than one group.
struct BandedArray {
  uint64_t address;      // 0 if it is absent
  int64_t group_stride;  // in elements; 0 if the groups share it
  Dtype dtype;
  bool is_shared;  // the whole batch shares it, so a row is one number
};

struct Bands {
  BandedArray arrays[kMaxBands];
};

// How a sweep is divided among the cores. UB is counted in tiles: a tile has one float for each
// system that a core is working on.
struct SweepTiling {
  int64_t m, batch, groups;
  int64_t workspace_floats;  // per core
  int32_t lower, upper;      // bands below and above the diagonal
  int32_t cores, ub_floats;
  int32_t lanes;  // the most systems that a core takes at once
};

// What a kernel needs for each system in flight.
struct SweepNeeds {
  int64_t tiles;
  int64_t kept_floats = 0;   // of workspace, between its two sweeps
  int64_t spare_floats = 0;  // of workspace that is seldom touched
};

// The best range for the systems in a tile. Below kLongLanes, starting an instruction costs more
// than its work. Above kMaxLanes, UB would have room for too few rows in flight.
constexpr int64_t kLongLanes = 256, kMaxLanes = 384;

// The tiles that every BandSteps (steps.h) takes, and those that its allocate_window adds.
constexpr int64_t kScratchTiles = 20;
inline int64_t rotation_tiles(int64_t lower, int64_t upper) {
  return lower * (upper + 1) + lower * (lower - 1) / 2 + 3 * lower + upper + 2;
}

// The tiles of banded_eliminate.asc besides its pipe.
inline int64_t elimination_tiles(int64_t k) { return (k + 1) * (k + 2) + 14; }

// The fewest tiles with which a RowPipe can move this many words a step, some of them 16 bits wide.
inline int64_t pipe_tiles(int64_t words, int64_t narrow_words) { return 2 * words + narrow_words; }

// Given a `tiling` with its sizes and widths, fills in the other members. A core is left idle
// rather than given fewer than `least_lanes` systems.
inline SweepTiling tile_sweeps(const Device& device, SweepTiling tiling, const SweepNeeds& needs,
                               int64_t least_lanes = kVectorFloats) {
  const int64_t fit_ub = device.ub_bytes / 4 / needs.tiles;
  // The widest bands need so many tiles that each can be only half a vector long.
  const int64_t unit = fit_ub < kVectorFloats ? kVectorFloats / 2 : kVectorFloats;
  const int64_t group_units = (tiling.batch + unit - 1) / unit, units = group_units * tiling.groups;
  const int64_t units_each = std::min(std::min(least_lanes, fit_ub) / unit, group_units);
  const int64_t cores = std::clamp<int64_t>(units / units_each, 1, device.vector_cores);
  const int64_t fit_l2 = device.l2_bytes / 2 / (cores * 4 * (needs.kept_floats + 1));
  tiling.cores = cores;
  tiling.ub_floats = device.ub_bytes / 4;
  tiling.lanes = unit * std::min({std::clamp(fit_l2, kLongLanes, kMaxLanes) / unit, fit_ub / unit,
                                  (units + cores - 1) / cores, group_units});
  tiling.workspace_floats =
      (needs.kept_floats + needs.spare_floats) * std::min<int64_t>(tiling.lanes, tiling.batch);
  return tiling;
}

struct SolveArrays {
  Bands bands;
  BandedArray b, x, factor, doubt;
};

struct PartitionArrays {
  Bands bands;
  BandedArray b, reduced_rows, reduced_b, doubt, separators, x;
};

// The products take an [m, batch] array in blocks that are contiguous: whole rows, or part of one.
constexpr int32_t kProductFloats = 4096;

struct BlockTiling {
  int64_t m, batch;
  int64_t offsets[kMaxBands];
  int32_t offset_count, cores;
  int32_t rows, lanes;  // of a block
  bool sums;            // over the batch
};

inline BlockTiling tile_blocks(const Device& device, int64_t m, int64_t batch, bool sums) {
  BlockTiling tiling{m, batch};
  const int64_t lanes = std::min<int64_t>(batch, kProductFloats);
  const int64_t wanted = std::max(m / device.vector_cores, (2 * kLongLanes + lanes - 1) / lanes);
  int64_t rows = std::min(wanted, kProductFloats / lanes);
  // Summing rows side by side needs operands that start at a multiple of 32 bytes, or 8 rows.
  if (sums) rows = std::max<int64_t>(rows / 8 * 8, 1);
  const int64_t tasks = (m + rows - 1) / rows * (sums ? 1 : (batch + lanes - 1) / lanes);
  tiling.cores = std::min(tasks, device.vector_cores);
  tiling.rows = rows;
  tiling.lanes = lanes;
  tiling.sums = sums;
  return tiling;
}

extern "C" {

void tsa_banded_eliminate(const SolveArrays& arrays, void* workspace, bool transpose,
                          const SweepTiling& tiling, void* stream);
void tsa_banded_solve(const SolveArrays& arrays, void* workspace, bool transpose,
                      const SweepTiling& tiling, void* stream);
void tsa_banded_factor(const Bands& bands, BandedArray factor, const SweepTiling& tiling,
                       void* stream);
void tsa_banded_invert(BandedArray factor, BandedArray out, const SweepTiling& tiling,
                       void* stream);

// A group is a system, and its partitions are the batch.
void tsa_reduce_partitions(const PartitionArrays& arrays, int32_t separator,
                           const SweepTiling& tiling, void* stream);
void tsa_expand_partitions(const PartitionArrays& arrays, void* workspace, int32_t separator,
                           const SweepTiling& tiling, void* stream);

void tsa_banded_multiply(const Bands& bands, BandedArray x, BandedArray out, bool transpose,
                         const BlockTiling& tiling, void* stream);
// `out` has a group for each offset.
void tsa_band_gradients(BandedArray u, BandedArray v, BandedArray out, const BlockTiling& tiling,
                        void* stream);
}

}  // namespace tsa::ascend
