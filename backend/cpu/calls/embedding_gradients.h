#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Sums the gradient of a large embedding for the rows that were looked up only, and has a stage look every row up
/// among those. A kernel that adds it to another gradient, as for tied weights, then reads no table of zeros.
void sum_used_rows_only(Procedure& procedure, const CostModel& costs);

}  // namespace braid
