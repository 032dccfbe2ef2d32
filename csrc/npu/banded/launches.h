// The back end that runs the banded ops as the vector kernels of ascend_kernels/banded/.
#pragma once

#include "csrc/banded/ops.h"

namespace tsa::npu {

// The banded ops as vector kernels.
const banded::Backend& vector_backend();

}  // namespace tsa::npu
