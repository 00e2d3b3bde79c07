#pragma once

#include "backend/record/recorder.h"

namespace braid {

/// Handles a call that `try_record` did not record, and leaves its results in place of its arguments on the stack.
/// The metadata of an unknown signature comes from the op's shape rule where that is trusted, and otherwise from
/// running the op now; either way, the next such call is recorded.
void call_slowly(const Signature& signature, Recorded outcome, torch::jit::Stack& stack);

/// Records a call or carries it out, and leaves its results in place of its arguments on the stack.
void record_boxed(const Operator& op, torch::jit::Stack& stack);

}  // namespace braid
