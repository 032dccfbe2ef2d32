// Tiling and entry points of the banded kernels. Operands are contiguous [m, batch] arrays.
#pragma once

#include <algorithm>

#include "ascend_kernels/device.h"

namespace tsa::ascend {

// UB is counted in tiles of `lanes` floats: one number for each system in flight.
// A kernel keeps this many for itself, and the rest goes to two double-buffered queues.
constexpr int32_t kBandedOwnTiles = 56;
constexpr int32_t kMaxGradientBands = 5;

struct BandedTiling {
  int64_t m, batch;
  int64_t workspace_floats;  // per core
  int32_t cores;
  int32_t lanes;        // the most systems that a core takes at once
  int32_t queue_tiles;  // per buffer
};

struct GradientOffsets {
  int64_t values[kMaxGradientBands];
  int32_t count;
};

// `factor_words` is what a system keeps per row between its two sweeps.
inline BandedTiling plan_banded(const Device& device, int64_t m, int64_t batch,
                                int64_t factor_words) {
  // Below kMinLanes, starting an instruction costs more than a factor that spills from L2.
  // Above kMaxLanes, the queues would hold too few rows.
  constexpr int64_t kMinLanes = 256, kMaxLanes = 384;
  const int64_t vectors = (batch + kVectorFloats - 1) / kVectorFloats;
  const int64_t cores = std::min(vectors, device.vector_cores);
  const int64_t factor_floats = (m + 2) * factor_words;
  const int64_t fit_l2 = device.l2_bytes / 2 / (cores * std::max<int64_t>(factor_floats, 1) * 4);
  const int64_t lanes =
      kVectorFloats * std::min(std::clamp(fit_l2, kMinLanes, kMaxLanes) / kVectorFloats,
                               (vectors + cores - 1) / cores);
  // Refinement adds a solution and a residual, which are touched only when it happens.
  return {m,
          batch,
          (factor_floats + 2 * m) * lanes,
          static_cast<int32_t>(cores),
          static_cast<int32_t>(lanes),
          static_cast<int32_t>((device.ub_bytes / (4 * lanes) - kBandedOwnTiles) / 4)};
}

extern "C" {

// `operands` are the five bands, lowest first, then b and x.
void tsa_solve_pentadiagonal(void* const* operands, void* workspace, Dtype dtype, bool transpose,
                             BandedTiling tiling, void* stream);

void tsa_band_gradients(void* u, void* v, void* bands, Dtype dtype, GradientOffsets offsets,
                        BandedTiling tiling, void* stream);
}

}  // namespace tsa::ascend
