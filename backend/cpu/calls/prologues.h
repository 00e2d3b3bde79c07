#pragma once

#include "lowering/passes/procedure.h"

namespace braid {

/// Gives a prologue to each product or attention that has a ComputedFactor. Its results keep their bits.
/// Assumes: one store for each kernel.
void attach_prologues(Procedure& procedure, const CostModel& costs);

}  // namespace braid
