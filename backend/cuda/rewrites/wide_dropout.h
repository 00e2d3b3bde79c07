#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// CUDA's dropout gives eager's mask only if it draws all of it in one call, so it cannot be streamed. The mask does
/// not depend on the input's values, though. For a wide input, the call draws on scratch memory of the same layout, and
/// a stage applies the mask. Only the mask then has to last until backward.
void draw_wide_masks_apart(Procedure& procedure, const CostModel& costs);

}  // namespace braid
