#pragma once

#include <ATen/TracerMode.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace braid {

/// torch.jit.trace switches itself off inside each op that it records. If it is on inside a kernel, it has passed over
/// that op, as it does `convolution` and ops with no result, and expects to record the ops that make it up.
inline bool tracer_expects_parts() { return at::tracer::impl::is_dispatch_enabled(); }

/// Whether the tracer expects the op's parts, and ATen has it as a composite of other ops.
inline bool decomposes_for_tracer(const c10::OperatorHandle& op) {
  return tracer_expects_parts() && op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd);
}

inline void call_composite(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, stack);
}

}  // namespace braid
