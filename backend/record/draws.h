#pragma once

#include <ATen/core/stack.h>

#include "ops/operator.h"

namespace braid {

/// Runs a random op that must draw immediately, without flushing the pending work on a tensor that it only fills or
/// takes the shape of. Returns false, with the stack unchanged, if the op needs the tensor's values or is better run as
/// an ordinary immediate op.
bool draw_beside_the_trace(const Operator& op, torch::jit::Stack& stack);

}  // namespace braid
