#include "csrc/npu/banded.h"

namespace tsa::npu {

TORCH_LIBRARY_IMPL(sparse_ascend, PrivateUse1, library) {
  banded::register_ops(library, &vector_backend());
}

}  // namespace tsa::npu
