#pragma once

#include "lowering/codegen/codegen.h"
#include "lowering/passes/passes.h"
#include "lowering/plan/rewrites.h"

namespace braid {

/// Turns the graph into steps and runs all the passes. It compiles nothing.
Procedure optimize(const Graph& graph, c10::ArrayRef<Pass> targets_passes, const Codegen& codegen);

}  // namespace braid
