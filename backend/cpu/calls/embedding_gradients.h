#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Computes the gradient of a large embedding only for the rows that were looked up, and adds a stage that finds each
/// row of the table among those. A kernel that adds it to another gradient, as for tied weights, then reads no table of
/// zeros.
void sum_used_rows_only(Procedure& procedure, const CostModel& costs);

}  // namespace braid
