// `is_grads_batched` and `vectorize=True` use an older vmap than torch.func does. That one loops
// over the batch by itself, except for an op that takes a list of tensors.
#include <ATen/LegacyVmapTransforms.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <numeric>
#include <span>

namespace tsa::banded {
namespace {

// The mapped axes become the last batch axes.
void map_over_last_axes(const c10::OperatorHandle& op, c10::Stack* stack) {
  const std::span arguments(stack->end() - op.schema().arguments().size(), stack->end());
  std::vector<at::Tensor> given = arguments[0].toTensorVector();
  const size_t bands = given.size();
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) given.push_back(argument.toTensor());
  }
  const auto views = at::MultiBatchVmapTransform::logicalToPhysical(given);
  at::DimVector first(views[0].numBatchDims()), last(first.size());
  std::iota(first.begin(), first.end(), 0);
  std::iota(last.begin(), last.end(), -std::ssize(last));

  for (size_t i = 0; i < given.size(); ++i) given[i] = views[i].tensor().movedim(first, last);
  arguments[0] = at::TensorList(given).slice(0, bands);
  for (size_t next = bands; c10::IValue& argument : arguments) {
    if (argument.isTensor()) argument = given[next++];
  }
  op.callBoxed(stack);
  // Some of torch's rules need the mapped axes to come first in memory too.
  const at::Tensor result = stack->back().toTensor().movedim(last, first).contiguous();
  stack->back() = views[0].getPhysicalToLogicalMap().apply(result);
}

}  // namespace

TORCH_LIBRARY_IMPL(sparse_ascend, Batched, library) {
  for (const char* op : {"_banded_solve", "_banded_matvec", "_banded_factor", "_banded_inverse",
                         "_banded_log_det"}) {
    library.impl(op, torch::CppFunction::makeFromBoxedFunction<map_over_last_axes>());
  }
}

}  // namespace tsa::banded
