#pragma once

#include "backend/execution.h"
#include "backend/planner.h"

namespace braid {

/// Runs a plan on the GPU, as CUDA graphs where its sizes and addresses recur. `dims` are the trace's.
void run_on_cuda(Execution& execution, std::unique_ptr<ReplayState>& state, c10::IntArrayRef dims);

/// Destroys every captured graph, which gives their memory back to the allocator.
void release_cuda_graphs();

}  // namespace braid
