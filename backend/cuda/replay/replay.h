#pragma once

#include "backend/execute/execution.h"
#include "backend/plan/planner.h"

namespace braid {

class ExplainedRun;

/// Runs a plan on the GPU, as CUDA graphs where its sizes and addresses recur.
/// An explained run captures graphs as any other does, but launches each step on its own, to time it.
void run_on_gpu(Execution& execution, std::unique_ptr<ReplayState>& state, ExplainedRun* explained);

}  // namespace braid
