#include "csrc/banded_smoother.h"

#include <ATen/ops/empty_strided.h>

#include "csrc/banded_checks.h"
#include "csrc/library.h"
#include "csrc/versions.h"

namespace tsa::banded {

at::Tensor allocate_smoothed(const at::Tensor& y, const at::Tensor& lam,
                             const at::Tensor& weights) {
  const auto shape = check_operands("whittaker", {{"lam", lam}, {"weights", weights}, {"y", y}});
  return at::empty_strided_symint(shape, dense_strides(shape, y), y.options());
}

void check_not_negative(const at::Tensor& values, std::string_view name) {
  // The minimum is far quicker, but a NaN hides it.
  if (values.numel() == 0 || values.min().item<double>() >= 0) return;
  const at::Tensor negatives = values.masked_select(values.lt(0));
  TORCH_CHECK_VALUE(negatives.numel() == 0, "whittaker: ", name, " has ",
                    negatives[0].item<double>(), "; it must not be negative");
}

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) {
  // Operands are [m, *batch], and only the first row of lam counts.
  define_op(library, "_smooth(Tensor y, Tensor lam, Tensor weights) -> Tensor",
            {at::Tag::pt2_compliant_tag, kKeepsTracedStrides});
  // A check that compiles and maps. It returns 0 so that a graph has a reason to keep it.
  define_op(library, "_zero_unless_negative(Tensor values, str name) -> Tensor",
            {at::Tag::pt2_compliant_tag});
}

TORCH_LIBRARY_IMPL(sparse_ascend, Meta, library) {
  library.impl("_smooth", allocate_smoothed);
  library.impl("_zero_unless_negative",
               [](const at::Tensor& values, std::string_view) { return values.new_empty({}); });
}

}  // namespace tsa::banded
