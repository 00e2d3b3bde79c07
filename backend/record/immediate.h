#pragma once

#include "backend/record/recorder.h"

namespace braid {

/// Runs an op now, on backing tensors, and leaves braid results on the stack. Views stay views of their bases, and
/// `out=` tensors are resized as eager resizes them.
void run_at_once(const Operator& op, torch::jit::Stack& stack);

/// Replaces each braid device among the arguments with the backing device.
void use_backing_devices(torch::jit::Stack& arguments);

}  // namespace braid
