#include "csrc/core/library.h"

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>

#include "csrc/core/versions.h"

namespace tsa {
namespace {

void compute_below_autograd(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                            c10::Stack* stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
}

bool needs_derivative(const c10::IValue& argument) {
  if (argument.isTensorList()) return std::ranges::any_of(argument.toListRef(), needs_derivative);
  if (!argument.isTensor()) return false;
  const at::Tensor& tensor = argument.toTensor();
  return tensor.defined() && ((c10::GradMode::is_enabled() && tensor.requires_grad()) ||
                              tensor._fw_grad(/*level=*/0).defined());
}

class AutogradGate final : public c10::OperatorKernel {
 public:
  explicit AutogradGate(c10::OperatorHandle twin) : twin_(std::move(twin)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (!std::ranges::any_of(arguments, needs_derivative))
      return compute_below_autograd(op, keys, stack);

    // Compute the output here and hand it to the twin, since calling back from Python would cost
    // more than a small op. A tensor subclass gets None instead: it may be a DTensor, which the
    // twin has to split into shards first.
    const auto first = stack->size() - arguments.size();
    c10::Stack output(1);
    if (!keys.has(c10::DispatchKey::Python)) {
      output.assign(arguments.begin(), arguments.end());
      // Copy the lists, because torch resolves a conjugate view in a list by overwriting that
      // element, and the twin needs the original tensors.
      for (c10::IValue& argument : output) {
        if (argument.isTensorList()) argument = argument.toTensorList().copy();
      }
      compute_below_autograd(op, keys, &output);
    }
    stack->insert(stack->begin() + first, std::move(output[0]));
    twin_.redispatchBoxed(keys, stack);
  }

 private:
  c10::OperatorHandle twin_;
};

// Runs `_prepare_python`, and then does what torch's own fallback for PythonTLSSnapshot does. That
// is the first dispatch key that subclasses and dispatch modes add, and unlike the Autograd key it
// is reached in inference mode too.
void enter_python_dispatch(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                           c10::Stack* stack) {
  static const c10::OperatorHandle prepare =
      c10::Dispatcher::singleton().findSchemaOrThrow("sparse_ascend::_prepare_python", "");
  c10::Stack no_arguments;
  prepare.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &no_arguments);

  const at::impl::MaybeSetTLSOnEntryGuard snapshot;
  const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER,
                                  c10::DispatchKey::PythonTLSSnapshot);
  op.redispatchBoxed(keys & later, stack);
}

std::string name_in(const std::string& schema) { return schema.substr(0, schema.find('(')); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(sparse_ascend, library) { library.def("_prepare_python() -> ()"); }

void define_op(torch::Library& library, const std::string& schema,
               const std::vector<at::Tag>& tags) {
  library.def(schema.c_str(), tags);
  library.impl(name_in(schema).c_str(), c10::DispatchKey::PythonTLSSnapshot,
               torch::CppFunction::makeFromBoxedFunction<enter_python_dispatch>());
}

void define_differentiable(torch::Library& library, const std::string& schema) {
  const std::string name = name_in(schema);
  // An output's strides follow the inputs', so a compiler must pass them as it traced them.
  define_op(library, schema, {at::Tag::pt2_compliant_tag, kKeepsTracedStrides});
  const std::string arguments = schema.substr(name.size() + 1);
  library.def(("_differentiate_" + name + "(Tensor? output, " + arguments).c_str());
  auto gate = std::make_unique<AutogradGate>(c10::Dispatcher::singleton().findSchemaOrThrow(
      ("sparse_ascend::_differentiate_" + name).c_str(), ""));
  library.impl(name.c_str(), c10::DispatchKey::Autograd,
               torch::CppFunction::makeFromBoxedFunctor(std::move(gate)));
}

void define_constant(torch::Library& library, const std::string& schema) {
  define_op(library, schema, {at::Tag::pt2_compliant_tag});
  library.impl(name_in(schema).c_str(), c10::DispatchKey::Autograd,
               torch::CppFunction::makeFromBoxedFunction<compute_below_autograd>());
}

at::Tensor dense_as(Copy copy, const at::Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype && tensor.is_contiguous()) return tensor;
  at::Tensor dense = at::empty(tensor.sizes(), tensor.options().dtype(dtype));
  copy(tensor, dense);
  return dense;
}

at::Tensor widened(Copy copy, const at::Tensor& tensor) {
  const at::ScalarType dtype = at::toOpMathType(tensor.scalar_type());
  if (dtype == tensor.scalar_type()) return tensor;
  if (tensor.is_contiguous()) return dense_as(copy, tensor, dtype);
  for (int64_t axis = 0; axis < tensor.dim() - 2; ++axis) {
    if (tensor.stride(axis) == 0 && tensor.size(axis) > 1)
      return widened(copy, tensor.narrow(axis, 0, 1)).expand(tensor.sizes());
  }
  at::Tensor wide = at::empty_like(tensor, tensor.options().dtype(dtype));
  copy(tensor, wide);
  return wide;
}

}  // namespace tsa
