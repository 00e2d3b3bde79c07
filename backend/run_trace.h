#pragma once

#include "backend/lazy_buffer.h"
#include "backend/plan_cache.h"

namespace braid {

/// Runs a trace through the best plan at hand, and leaves each slot's buffer with its contents or with the error that
/// kept them from being computed. It throws only when memory runs out or the device fails.
void run_trace(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, GraphPlans& plans, Codegen& codegen,
               const std::shared_ptr<const void>& keep_alive);

}  // namespace braid
