#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace braid {

c10::DispatchKey backing_autocast_key();

/// The autocast kernel of every op outside ATen. It applies the rule that the op has for the backing device at the time
/// of the call, if there is one.
void autocast_foreign_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

}  // namespace braid
