// The families that have SIMT kernels, for csrc/cuda/ and csrc/npu/ to register.
#pragma once

#include "csrc/banded/ops.h"
#include "csrc/banded/smoother_ops.h"
#include "csrc/sparse/product_ops.h"

namespace tsa::simt {

const banded::Backend& banded_backend();
void smooth_on_threads(const banded::Smoothing& job);

void register_sparse_ops(torch::Library& library);
void register_sparse_solve(torch::Library& library);

}  // namespace tsa::simt
