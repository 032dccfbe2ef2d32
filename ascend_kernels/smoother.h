// The arguments and the entry point of the A2's smoother.
#pragma once

#include "ascend_kernels/banded.h"
#include "csrc/portable/smoother.h"

namespace tsa::ascend {

// The names are those of csrc/banded_smoother.h.
struct SmootherArrays {
  enum Input { kY, kLam, kWeights, kForce, kPull, kSpans, kInputs = kSpans + banded::kMaxOrder };

  BandedArray inputs[kInputs], outputs[banded::kSmootherOutputs], total;
  bool is_lam_shared;  // by all rows
};

// The most tiles that a job takes with its scratch. The kernel asserts that it is enough.
constexpr int64_t smoother_job_tiles(int order) { return 36 + order * (2 * order + 13); }

// With those of the lanes and the kernel itself, and a pipe that moves every array at once.
constexpr int64_t smoother_tiles(banded::SmootherJob job, int order) {
  return smoother_job_tiles(order) + 12 +
         2 * (SmootherArrays::kInputs + banded::kept_words(job, order) + banded::kSmootherOutputs);
}

extern "C" void tsa_smooth(const SmootherArrays& arrays, void* workspace, banded::SmootherJob job,
                           int order, const SweepTiling& tiling, void* stream);

}  // namespace tsa::ascend
