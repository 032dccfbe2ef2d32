// The families that have SIMT kernels, for csrc/cuda/ and csrc/npu/ to register.
#pragma once

#include "csrc/banded.h"
#include "csrc/banded_smoother.h"
#include "csrc/sparse.h"

namespace tsa::simt {

const banded::Backend& banded_backend();
void smooth_on_threads(const banded::Smoothing& job);

void register_sparse_ops(torch::Library& library);
void register_sparse_solve(torch::Library& library);

}  // namespace tsa::simt
