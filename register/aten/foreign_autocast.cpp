// Another library's autocast rule is opaque code that casts some arguments, calls its op, and may cast the results. It
// casts only tensors of its own device. So Braid runs it on empty backing tensors, and intercepts its call of the op.
// The braid arguments get the dtypes that the rule gave those stand-ins, and the braid results likewise.

#include "register/aten/foreign_autocast.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "backend/target/backing.h"
#include "ops/tensor_lists.h"

namespace braid {
namespace {

constexpr c10::DispatchKey kAutocast = c10::DispatchKey::AutocastPrivateUse1;

torch::jit::Stack empty_stand_ins(torch::jit::Stack values) {
  for (c10::IValue& value : values) {
    value = map_tensors(value, [](const at::Tensor& tensor) {
      const c10::Device device = tensor.is_privateuseone() ? target().device() : tensor.device();
      return at::empty(c10::DimVector(tensor.dim(), 0), c10::dtype(tensor.dtype()).device(device));
    });
  }
  return values;
}

/// One call of an op through its rule.
class RuleCall {
 public:
  RuleCall(const c10::OperatorHandle& op, torch::jit::Stack arguments) : op_(op), values_(std::move(arguments)) {}

  /// The call whose rule is running on this thread, if that has yet to call this op.
  static RuleCall* waiting_for(const c10::OperatorHandle& op) {
    return waiting != nullptr && waiting->op_ == op ? waiting : nullptr;
  }

  torch::jit::Stack run() && {
    const torch::jit::Stack results = run_rule();
    TORCH_CHECK_NOT_IMPLEMENTED(has_called_op_, "braid: the autocast rule of ", op_.schema().name(),
                                " does not call that op, so Braid cannot follow it. Call the op with autocast off");
    cast_like(results);
    return std::move(values_);
  }

  /// The rule has called the op.
  void call_op(torch::jit::Stack& stack) {
    waiting = nullptr;
    has_called_op_ = true;
    {
      const c10::impl::ForceDispatchKeyGuard as_called(callers_keys_.included_, callers_keys_.excluded_.add(kAutocast));
      cast_like(torch::jit::pop(stack, op_.schema().arguments().size()));
      op_.callBoxed(values_);
    }
    for (c10::IValue& result : empty_stand_ins(values_)) stack.push_back(std::move(result));
  }

 private:
  torch::jit::Stack run_rule() {
    const c10::DeviceType device = target().traits.device_type;
    const c10::ScalarType dtype = at::autocast::get_autocast_dtype(device);
    RuleCall* const outer = std::exchange(waiting, this);
    const auto restore = c10::make_scope_exit([&] {
      at::autocast::set_autocast_dtype(device, dtype);
      waiting = outer;
    });
    at::autocast::set_autocast_dtype(device, at::autocast::get_autocast_dtype(kBraid));
    // Braid's key catches the rule's call of the op. Modes and tracers see nothing of the stand-ins.
    const c10::impl::ForceDispatchKeyGuard keys(c10::DispatchKeySet({c10::DispatchKey::BackendSelect, kAutocast}),
                                                c10::python_ks);
    torch::jit::Stack stack = empty_stand_ins(values_);
    op_.callBoxedForDispatchKey(backing_autocast_key(), stack);
    return stack;
  }

  void cast_like(c10::ArrayRef<c10::IValue> stand_ins) {
    for (size_t k = 0; k < values_.size(); ++k) {
      std::vector<c10::ScalarType> dtypes;
      for_each_tensor(stand_ins[k], [&](const at::Tensor& tensor) { dtypes.push_back(tensor.scalar_type()); });
      size_t next = 0;
      values_[k] = map_tensors(values_[k], [&](const at::Tensor& tensor) { return tensor.to(dtypes.at(next++)); });
    }
  }

  static inline thread_local RuleCall* waiting = nullptr;

  c10::OperatorHandle op_;
  /// The real arguments, and later the real results.
  torch::jit::Stack values_;
  c10::impl::LocalDispatchKeySet callers_keys_ = c10::impl::tls_local_dispatch_key_set();
  bool has_called_op_ = false;
};

}  // namespace

c10::DispatchKey backing_autocast_key() {
  return at::autocast::get_autocast_dispatch_key_from_device_type(target().traits.device_type);
}

void autocast_foreign_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (RuleCall* call = RuleCall::waiting_for(op)) return call->call_op(*stack);
  const c10::DispatchKey backing = backing_autocast_key();
  const bool has_rule = op.hasKernelForDispatchKey(backing) && !op.isKernelFallthroughKernel(backing);
  if (!has_rule || !keys.has_backend(c10::BackendComponent::PrivateUse1Bit))
    return op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kAutocast), stack);
  for (c10::IValue& result : RuleCall(op, torch::jit::pop(*stack, op.schema().arguments().size())).run())
    stack->push_back(std::move(result));
}

}  // namespace braid
