#pragma once

#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace braid {

/// torch.jit.trace switches itself off inside each op that it records. If it is on inside a kernel, it has passed over
/// that op, as it does `convolution` and ops with no result, and expects to record the ops that make it up.
inline bool tracer_expects_parts() { return at::tracer::impl::is_dispatch_enabled(); }

/// Runs the op as ATen's composite of other ops, if the tracer expects that and there is one.
inline bool decompose_for_tracer(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  constexpr c10::DispatchKey kComposite = c10::DispatchKey::CompositeExplicitAutograd;
  if (!tracer_expects_parts() || !op.hasKernelForDispatchKey(kComposite)) return false;
  op.callBoxedForDispatchKey(kComposite, stack);
  return true;
}

}  // namespace braid
