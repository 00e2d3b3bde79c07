#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Has `bernoulli_` with one probability, which is how dropout draws, write a byte for each element. A stage converts
/// the bytes, and so all the rest of dropout fuses, in backward too. The numbers are eager's.
void draw_masks_as_bytes(Procedure& procedure, const CostModel& costs);

}  // namespace braid
