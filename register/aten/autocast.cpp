// torch.autocast("braid") applies the backing device's policy for each op.

#include <ATen/autocast_mode.h>

#include <map>

#include "backend/target/backing.h"
#include "register/aten/foreign_autocast.h"
#include "register/registrations.h"

namespace braid {
namespace {

using c10::DispatchKey;

using Policy = AutocastPolicy;

bool is_eligible(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && at::autocast::is_eligible(value.toTensor(), kBraid);
}

c10::ScalarType widest_dtype(c10::ArrayRef<c10::IValue> arguments) {
  c10::ScalarType widest = at::autocast::get_autocast_dtype(kBraid);
  for (const c10::IValue& argument : arguments) {
    for (const c10::IValue& value : argument.isTensorList() ? argument.toListRef() : c10::ArrayRef(argument)) {
      if (is_eligible(value)) widest = at::autocast::prioritize(widest, value.toTensor(), kBraid);
    }
  }
  return widest;
}

void cast_arguments(c10::IValue* arguments, size_t count, c10::ScalarType dtype) {
  for (c10::IValue* argument = arguments; argument != arguments + count; ++argument) {
    if (is_eligible(*argument) && argument->toTensor().scalar_type() != dtype) {
      *argument = at::autocast::cached_cast(dtype, argument->toTensor(), kBraid);
    } else if (argument->isTensorList()) {
      *argument = at::autocast::cached_cast(dtype, at::TensorList(argument->toTensorVector()), kBraid);
    }
  }
}

bool onednn_has_bfloat16() {
  return at::hasMKLDNN() &&
         c10::Dispatcher::singleton().findSchemaOrThrow("mkldnn::_is_mkldnn_bf16_supported", "").typed<bool()>().call();
}

/// Takes the arguments of either overload. That for packed sequences has their sizes in the place of the state.
bool is_lstm_of_onednn(const c10::IValue* arguments) {
  enum Argument : uint8_t { kInput, kState };
  if (!arguments[kState].isTensorList() || !at::globalContext().userEnabledMkldnn()) return false;
  const std::vector<at::Tensor> state = arguments[kState].toTensorVector();
  const c10::ScalarType dtype = arguments[kInput].toTensor().scalar_type();
  return dtype != c10::kHalf && (dtype != c10::kBFloat16 || onednn_has_bfloat16()) && state.size() == 2 &&
         state[0].sym_sizes() == state[1].sym_sizes();
}

class AutocastKernel final : public c10::OperatorKernel {
 public:
  explicit AutocastKernel(Policy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    c10::IValue* arguments = stack->data() + stack->size() - count;
    if (policy_ == Policy::PartByPart) return op.callBoxedForDispatchKey(backing_dispatch_key(), *stack);
    if (policy_ == Policy::WholeLstm && !is_lstm_of_onednn(arguments))
      return op.redispatchBoxed(keys.remove(DispatchKey::AutocastPrivateUse1), stack);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
    TORCH_CHECK(policy_ != Policy::Banned, op.schema().name(),
                " is unsafe to autocast; use binary_cross_entropy_with_logits");
    const std::optional<int> dtype =
        policy_ == Policy::Float32Result ? op.schema().argumentIndexWithName("dtype") : std::nullopt;
    if (dtype) {
      if (arguments[*dtype].isNone() && is_eligible(arguments[0])) arguments[*dtype] = c10::kFloat;
    } else {
      cast_arguments(arguments, count, common_dtype(torch::jit::last(*stack, count)));
    }
    op.callBoxed(stack);
  }

 private:
  c10::ScalarType common_dtype(c10::ArrayRef<c10::IValue> arguments) const {
    if (policy_ == Policy::LowerPrecision || policy_ == Policy::WholeLstm)
      return at::autocast::get_autocast_dtype(kBraid);
    return policy_ == Policy::Promote ? widest_dtype(arguments) : c10::kFloat;
  }

  Policy policy_;
};

}  // namespace

void register_autocast() {
  library_for("_", DispatchKey::AutocastPrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<&autocast_foreign_op>());
  torch::Library& aten = library_for("aten", DispatchKey::AutocastPrivateUse1);
  const std::map<std::string, Policy> table = target().autocast_policies();
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("aten::")) continue;
    const auto listed = table.find(name.name);
    const bool has_rule = dispatcher.findOp(name).value().hasKernelForDispatchKey(backing_autocast_key());
    const bool has_rules_inside =
        listed != table.end() && listed->second >= Policy::PartByPart && !name.overload_name.ends_with("out");
    // The fallback would box the arguments of every op under autocast.
    if ((!has_rule && !has_rules_inside) || name.name == "aten::_cudnn_rnn") {
      aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
      continue;
    }
    auto kernel = std::make_unique<AutocastKernel>(listed != table.end() ? listed->second : Policy::Float32);
    aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
}

}  // namespace braid
