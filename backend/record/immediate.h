#pragma once

#include "backend/record/recorder.h"

namespace braid {

/// Runs an op now, on backing tensors, and leaves braid results on the stack. Views stay views of their bases, and
/// `out=` tensors are resized as eager resizes them. `cause` is for explanations.
void run_at_once(const Operator& op, torch::jit::Stack& stack, const char* cause);

/// Whether this thread is in the kernel of a custom op, which has been given backing tensors.
bool is_inside_custom_op();
/// For `record_stream`. The allocator cannot keep a plan from reusing the memory of a custom op's tensors, so later
/// work waits for each stream on which the op says that it uses them.
void note_use_on(const c10::Stream& stream);

/// Replaces each braid device among the arguments with the backing device.
void use_backing_devices(torch::jit::Stack& arguments);

}  // namespace braid
