// The banded kernels' arguments. Plain C++, shared with the torch side.
#pragma once

#include "csrc/portable/banded_factor.h"
#include "csrc/portable/smoother.h"
#include "csrc/simt/kernels/arguments.h"

namespace tsa::simt {

constexpr int kMaxBands = 2 * banded::kMaxHalfBandwidth + 1;

// The largest half-bandwidth whose window stays in registers, in float32. The Ascend 950 has no
// SIMT kernels for wider bands, because a thread's stack there is too small for their window.
constexpr int kMaxNarrowWidth = 4;
constexpr bool is_narrow_partition(int lower, int separator) {
  return separator <= 4 && (lower == separator || lower == 2 * separator - 1);
}

// [planes, rows, groups, lanes], in the compute type. Strides count elements; address 0 is none.
struct Array {
  uint64_t address;
  int64_t plane_stride, row_stride, group_stride, lane_stride;
};

// Adjacent threads take adjacent lanes.
struct Systems {
  int64_t m, groups, lanes;
  int32_t lower;  // bands below the diagonal
  Dtype dtype;
};

// A thread's workspace has m + K rows in a solve and m in a partition. Each row has room for a row
// of U and this many more words.
constexpr int kExtraSolveWords = 3, kExtraPartitionWords = 1;

// Members have the names of csrc/banded/ops.h.
struct SolveArgs {
  static constexpr int kThreads = 256;
  Systems systems;
  Array bands[kMaxBands], b, x, factor, doubt;
  uint64_t workspace;
  bool transpose;
};

struct FactorArgs {
  static constexpr int kThreads = 256;
  Systems systems;
  Array bands[kMaxBands], factor;
};

struct InvertArgs {
  static constexpr int kThreads = 256;
  Systems systems;
  Array factor, out;
};

struct PartitionArgs {
  static constexpr int kThreads = 256;
  static constexpr int kMaxLower = 15;
  Systems systems;
  Array bands[kMaxLower + 1], b, reduced_rows, reduced_b, doubt, separators, x;
  uint64_t workspace;
  int32_t separator;
};

// Members have the names of csrc/banded/smoother_ops.h.
struct SmootherArgs {
  static constexpr int kThreads = 256;
  Systems systems;
  Array y, lam, weights, spans[banded::kMaxOrder], force, pull;
  Array outputs[banded::kSmootherOutputs], total;
  uint64_t workspace;
  banded::SmootherJob job;
  int32_t order;
};

// How threads map to the entries of a product: one for each row, group and slot, with those three
// axes nested as in memory. A slot is one lane or, when lanes are summed, every `slots`-th lane.
struct Entries {
  int64_t slots;
  int64_t inner_size, middle_size;
  int32_t row_place, group_place, slot_place;  // 0 is the innermost
};

struct MatvecArgs {
  static constexpr int kThreads = 512;
  Systems systems;
  Entries entries;
  Array bands[kMaxBands], x, out;
  bool transpose;
};

// The lane axis of `out` counts slots, so in a sum each slot writes its own partial result.
struct GradientArgs {
  static constexpr int kThreads = 512;
  Systems systems;
  Entries entries;
  Array u, v, out;
  int64_t offsets[kMaxBands];
  int32_t offset_count;
};

void eliminate_systems(const SolveArgs&, Grid);
void solve_systems(const SolveArgs&, Grid);
void factor_systems(const FactorArgs&, Grid);
void invert_systems(const InvertArgs&, Grid);
void reduce_partitions(const PartitionArgs&, Grid);
void expand_partitions(const PartitionArgs&, Grid);
void smooth_series(const SmootherArgs&, Grid);
void multiply_bands(const MatvecArgs&, Grid);
void band_gradients(const GradientArgs&, Grid);

}  // namespace tsa::simt
