#pragma once

#include "backend/cuda/replay/gpu.h"
#include "backend/execute/launcher.h"

namespace braid {

/// Runs a plan on the GPU, as CUDA graphs where its sizes and addresses recur. An observed run captures graphs as any
/// other does, but launches each step on its own.
std::unique_ptr<Launcher> make_replaying_launcher(Gpu& gpu, const Plan& plan);

}  // namespace braid
