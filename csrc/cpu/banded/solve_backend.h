// The CPU's banded solve: elimination for all systems, and then QR for those that it rejects.
#pragma once

#include "csrc/banded/ops.h"
#include "csrc/core/batch_layout.h"

namespace tsa::cpu {

// The bands and then the others, leaving out those that are undefined.
BatchLayout layout_of(at::TensorList bands, std::initializer_list<const at::Tensor*> others);

void solve_banded(const banded::Solve& solve);
void factor_banded(at::TensorList bands, const at::Tensor& out);

}  // namespace tsa::cpu
