// The arguments and the entry point of the A2's smoother.
#pragma once

#include "ascend_kernels/banded/tiling.h"
#include "csrc/portable/smoother.h"

namespace tsa::ascend {

// The names are those of csrc/banded/smoother_ops.h.
struct SmootherArrays {
  enum Input { kY, kLam, kWeights, kForce, kPull, kSpans, kInputs = kSpans + banded::kMaxOrder };

  BandedArray inputs[kInputs], outputs[banded::kSmootherOutputs], total;
  bool is_lam_shared;  // lam has one row, for all points
};

// The most tiles that a job takes with its scratch. The kernel asserts that it is enough.
constexpr int64_t smoother_job_tiles(int order) { return 36 + order * (2 * order + 13); }

// All the tiles that the kernel needs: the job's, those of TileLanes and of the kernel itself, and
// enough for a RowPipe that moves every array at once.
constexpr int64_t smoother_tiles(banded::SmootherJob job, int order) {
  return smoother_job_tiles(order) + 12 +
         2 * (SmootherArrays::kInputs + banded::kept_words(job, order) + banded::kSmootherOutputs);
}

extern "C" void tsa_smooth(const SmootherArrays& arrays, void* workspace, banded::SmootherJob job,
                           int order, const SweepTiling& tiling, void* stream);

}  // namespace tsa::ascend
