// The smoother's own ops, which only the CPU has. _whittaker.py has the general method.
#pragma once

#include <ATen/core/Tensor.h>

namespace tsa::banded {

// Checks the operands of `_smooth`, and allocates its output.
at::Tensor allocate_smoothed(const at::Tensor& y, const at::Tensor& lam, const at::Tensor& weights);

void check_not_negative(const at::Tensor& values, std::string_view name);

}  // namespace tsa::banded
