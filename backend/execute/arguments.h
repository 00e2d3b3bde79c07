#pragma once

#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include "backend/trace/trace.h"

namespace braid {

/// Replaces the stack with the arguments of the op that was recorded at `position`. `operand_at` gives its k-th tensor.
void rebuild_arguments(const Trace& trace, int position, c10::function_ref<at::Tensor(size_t)> operand_at,
                       torch::jit::Stack& stack);

}  // namespace braid
