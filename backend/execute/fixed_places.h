#pragma once

#include <ATen/core/stack.h>

#include "backend/execute/frame.h"
#include "ops/operator.h"

namespace braid {

/// Results that outlast a CUDA graph are allocated before it runs, so an op that allocates its own results needs a copy
/// for each. If the call has such a result and ATen can write into it directly, this runs the op and returns true.
bool write_to_fixed_places(const Operator& op, torch::jit::Stack& arguments, const Frame& frame);

}  // namespace braid
