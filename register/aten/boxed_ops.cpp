#include <algorithm>

#include "backend/record/first_call.h"
#include "backend/record/immediate.h"
#include "backend/target/backing.h"
#include "register/aten/out_forms.h"
#include "register/aten/tracers.h"
#include "register/registrations.h"

namespace braid {
namespace {

using c10::DispatchKey;

class BoxedKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    if (decomposes_for_tracer(handle)) return call_composite(handle, *stack);
    std::call_once(once_, [&] {
      op_.emplace(handle);
      twin_ = functional_twin(handle.schema());
    });
    if (twin_ != nullptr && record_out_form(*twin_, *stack)) return;
    if (op_->effects.why_at_once != nullptr) return run_at_once(*op_, *stack, op_->effects.why_at_once);
    record_boxed(*op_, *stack);
  }

 private:
  std::once_flag once_;
  std::optional<Operator> op_;
  const Operator* twin_ = nullptr;
};

void fallback(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const Operator op(handle);
  run_at_once(op, *stack, op.effects.why_at_once != nullptr ? op.effects.why_at_once : "Braid has no kernel for it");
}

bool has_backing_kernel(const c10::OperatorHandle& op) { return op.hasKernelForDispatchKey(backing_dispatch_key()); }

}  // namespace

bool is_kernel_op(const char* name) {
  const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchema(torch::jit::parseName(c10::str("aten::", name))).value();
  if (op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return false;
  return has_backing_kernel(op) || op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

void register_boxed_ops(torch::Library& aten) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    // A _foreach_ op that is left alone loops over ops that fuse.
    if (!op || !name.name.starts_with("aten::") || name.name.starts_with("aten::_foreach_")) continue;
    if (op->hasKernelForDispatchKey(DispatchKey::PrivateUse1)) continue;
    if (!facts_of(name.name).is_taken_whole && !has_backing_kernel(*op)) continue;
    aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel>()));
  }
  library_for("_", DispatchKey::PrivateUse1).fallback(torch::CppFunction::makeFromBoxedFunction<&fallback>());
}

}  // namespace braid
