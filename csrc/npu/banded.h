#pragma once

#include "csrc/banded.h"

namespace tsa::npu {

// The banded ops as vector kernels.
const banded::Backend& vector_backend();

}  // namespace tsa::npu
