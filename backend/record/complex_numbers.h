#pragma once

#include <ATen/core/stack.h>

#include "ops/operator.h"

namespace braid {

/// A trace binds only real numbers at each run. So where a fusible op combines a braid tensor with one of Python's
/// complex numbers, as in `1j * x`, this replaces the number with a recorded tensor of one element. It has the dtype to
/// which eager would convert the number. Returns whether it changed the stack.
bool move_complex_number_to_device(const Operator& op, torch::jit::Stack& stack);

}  // namespace braid
