#pragma once

#include "lowering/plan/plan.h"
#include "lowering/plan/tile_runs.h"

/// Ways in which a codegen makes one step of several kernels. Both come before a plan's loops are finished.
namespace braid {

/// Joins runs of independent kernels, such as an optimizer's, into a few launches.
void combine_waves(Plan& plan, Codegen& codegen);

/// The runs were found in the plan's procedure.
void join_tile_runs(Plan& plan, c10::ArrayRef<TileRun> runs, Codegen& codegen);

}  // namespace braid
