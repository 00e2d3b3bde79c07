#pragma once

#include <ATen/core/stack.h>

#include "backend/execute/frame.h"
#include "ops/operator.h"

namespace braid {

/// The results that outlast a CUDA graph have their places before it runs, and an op that allocates its own needs a
/// copy for each. If the call has such a result and ATen can write there, this runs the op and returns true.
bool write_to_fixed_places(const Operator& op, torch::jit::Stack& arguments, const Frame& frame);

}  // namespace braid
