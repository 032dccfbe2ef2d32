// The smoother's ops, up to the point where a back end takes over.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "csrc/portable/smoother.h"

namespace tsa::banded {

// One job of portable/smoother_jobs.h on a batch of series that is not empty. Operands are
// [m, *batch], with equally many axes and one dtype, with any strides, and their batch axes
// broadcast.
struct Smoothing {
  SmootherJob job;
  int order;
  at::Tensor full;  // has the whole shape, in the memory order of the results
  at::Tensor y;
  at::Tensor lam;  // may have one row
  // Each of these may be undefined. The weights and the spans are then 1, and the forces 0.
  at::Tensor weights, spans[kMaxOrder], force, pull;
  // An undefined output is not wanted. The total has one row.
  at::Tensor outputs[kSmootherOutputs], total;
};

using Smoother = void (*)(const Smoothing&);

// Registers the smoother's ops. For the Meta device `smoother` is null.
C10_EXPORT void register_smoother_ops(torch::Library& library, Smoother smoother);

}  // namespace tsa::banded
