#pragma once

#include "lowering/plan/plan.h"
#include "lowering/plan/tile_runs.h"

/// Ways in which a codegen makes one step of several kernels. Both come before a plan's loops are finished.
namespace braid {

/// Joins runs of independent kernels, such as an optimizer's, into a few launches.
void combine_waves(Plan& plan, Codegen& codegen);

/// Makes one step of each TileRun. Assumes: they were found in this plan's procedure.
void join_tile_runs(Plan& plan, c10::ArrayRef<TileRun> runs, Codegen& codegen);

}  // namespace braid
