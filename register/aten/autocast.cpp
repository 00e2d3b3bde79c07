// torch.autocast("braid") applies the backing device's policy for each op.

#include <ATen/autocast_mode.h>

#include <map>

#include "backend/target/target.h"
#include "register/registrations.h"

namespace braid {
namespace {

using c10::DispatchKey;

enum class Policy : uint8_t { LowerPrecision, Float32, Float32Result, Promote, Banned };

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

class AutocastKernel final : public c10::OperatorKernel {
 public:
  explicit AutocastKernel(Policy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
    const size_t count = op.schema().arguments().size();
    c10::IValue* arguments = stack->data() + stack->size() - count;
    TORCH_CHECK(policy_ != Policy::Banned, op.schema().name(),
                " is unsafe to autocast; use binary_cross_entropy_with_logits");
    const std::optional<int> dtype =
        policy_ == Policy::Float32Result ? op.schema().argumentIndexWithName("dtype") : std::nullopt;
    if (dtype) {
      if (arguments[*dtype].isNone() && is_eligible(arguments[0])) arguments[*dtype] = c10::kFloat;
    } else {
      cast_arguments(arguments, count,
                     policy_ == Policy::LowerPrecision ? at::autocast::get_autocast_dtype(kBraid)
                     : policy_ == Policy::Promote      ? widest_dtype(torch::jit::last(*stack, count))
                                                       : c10::kFloat);
    }
    op.callBoxed(stack);
  }

 private:
  Policy policy_;
};

/// By name without overload. An op with an autocast kernel on the backing device that is not listed runs in float32.
std::map<std::string, Policy> policies() {
  std::map<std::string, Policy> table;
  if (registers_for_cuda()) {
    Policy policy = Policy::LowerPrecision;
#define BRAID_LIST(name, ...) table["aten::" #name] = policy;
    AT_FORALL_LOWER_PRECISION_FP(BRAID_LIST)
    BRAID_LIST(cudnn_convolution) BRAID_LIST(cudnn_convolution_transpose) policy = Policy::Float32Result;
    AT_FORALL_FP32_SET_OPT_DTYPE(BRAID_LIST)
    policy = Policy::Promote;
    AT_FORALL_PROMOTE(BRAID_LIST)
#undef BRAID_LIST
    table["aten::binary_cross_entropy"] = Policy::Banned;
    return table;
  }
  for (const char* name : {"_addmm_activation",
                           "_convolution",
                           "_native_multi_head_attention",
                           "addbmm",
                           "addmm",
                           "baddbmm",
                           "bmm",
                           "conv1d",
                           "conv2d",
                           "conv3d",
                           "conv_tbc",
                           "conv_transpose1d",
                           "conv_transpose2d",
                           "conv_transpose3d",
                           "linalg_vecdot",
                           "linear",
                           "matmul",
                           "mkldnn_rnn_layer",
                           "mm",
                           "prelu",
                           "scaled_dot_product_attention"}) {
    table[c10::str("aten::", name)] = Policy::LowerPrecision;
  }
  for (const char* name : {"aten::cat", "aten::stack", "aten::index_copy"}) table[name] = Policy::Promote;
  return table;
}

}  // namespace

void register_autocast() {
  library_for("_", DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  torch::Library& aten = library_for("aten", DispatchKey::AutocastPrivateUse1);
  const std::map<std::string, Policy> table = policies();
  const DispatchKey backing = registers_for_cuda() ? DispatchKey::AutocastCUDA : DispatchKey::AutocastCPU;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getRegistrationsForDispatchKey(backing)) {
    if (!name.name.starts_with("aten::") || name.name == "aten::_cudnn_rnn") continue;
    const auto listed = table.find(name.name);
    auto kernel = std::make_unique<AutocastKernel>(listed != table.end() ? listed->second : Policy::Float32);
    aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }
}

}  // namespace braid
