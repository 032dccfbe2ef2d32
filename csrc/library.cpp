#include "csrc/library.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

namespace tsa {
namespace {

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
    if (std::ranges::any_of(arguments, needs_derivative)) {
      twin_.redispatchBoxed(keys, stack);
    } else {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      op.redispatchBoxed(keys & c10::after_autograd_keyset, stack);
    }
  }

 private:
  c10::OperatorHandle twin_;
};

}  // namespace

void define_differentiable(torch::Library& library, const std::string& schema) {
  const std::string name = schema.substr(0, schema.find('('));
  // An output's strides follow the inputs', so a compiler must pass them as it traced them.
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag, at::Tag::needs_exact_strides});
  library.def(("_differentiate_" + schema).c_str());
  auto gate = std::make_unique<AutogradGate>(c10::Dispatcher::singleton().findSchemaOrThrow(
      ("sparse_ascend::_differentiate_" + name).c_str(), ""));
  library.impl(name.c_str(), c10::DispatchKey::Autograd,
               torch::CppFunction::makeFromBoxedFunctor(std::move(gate)));
}

}  // namespace tsa
