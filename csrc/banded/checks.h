// The banded ops' argument checks and output layouts, on symbolic sizes.
#pragma once

#include "csrc/core/checks.h"

namespace tsa::banded {

// These check operands that agree in their number of axes, m, device and dtype, and return the
// shape they broadcast to.
c10::SymDimVector check_operands(const char* op, c10::ArrayRef<Argument> operands);
c10::SymDimVector check_bands(const char* op, at::TensorList bands, const Argument* last = nullptr);

void check_algo(const char* op, int64_t algo);

c10::SymDimVector factor_shape(size_t bands, c10::SymIntArrayRef shape);
void check_factor(const char* op, const at::Tensor& factor, at::TensorList bands,
                  c10::SymIntArrayRef shape);

// Dense strides for `shape` in the axis order of `like`. Axes that have no order there, because
// their size is 1 or they are expanded, keep their place.
c10::SymDimVector dense_strides(c10::SymIntArrayRef shape, const at::Tensor& like);

// Allocates [count, *shape]: `count` planes, one after another, each laid out by `dense_strides`.
at::Tensor dense_planes(int64_t count, c10::SymIntArrayRef shape, const at::Tensor& like,
                        const at::TensorOptions& options);

}  // namespace tsa::banded
