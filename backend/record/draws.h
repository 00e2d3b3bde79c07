#pragma once

#include <ATen/core/stack.h>

#include "ops/operator.h"

namespace braid {

/// Carries out a random op that has to draw at its call, without running the pending work on a tensor that it only
/// fills or takes the shape of. Returns false, with the stack as it was, if the op needs values or is better simply
/// run.
bool draw_beside_the_trace(const Operator& op, torch::jit::Stack& stack);

}  // namespace braid
