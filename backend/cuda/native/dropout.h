#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Splits each dropout into a call that draws its mask and a stage that applies it. The mask does not depend on the
/// input's values, so the stage fuses and streams with its neighbours like any other.
void draw_masks_apart(Procedure& procedure, const CostModel& costs);

}  // namespace braid
