#pragma once

#include "backend/execution.h"
#include "backend/planner.h"

namespace braid {

class ExplainedRun;

/// Runs a plan on the GPU, as CUDA graphs where its sizes and addresses recur. `dims` are the trace's.
/// An explained run captures graphs as any other does, but launches each step on its own, to time it.
void run_on_cuda(Execution& execution, std::unique_ptr<ReplayState>& state, c10::IntArrayRef dims,
                 ExplainedRun* explained = nullptr);

/// Destroys every captured graph, which gives their memory back to the allocator.
void release_cuda_graphs();

}  // namespace braid
