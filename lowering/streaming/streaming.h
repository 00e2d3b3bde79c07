#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

/// The passes that trade work for memory. Both assume one store for each kernel, and no loops.
namespace braid {

/// Computes a cheap pointwise value again for readers that come after the peak, if its sources are kept for them
/// anyway.
void recompute_activations(Procedure& procedure, const CostModel& costs);

/// Runs chains of steps over blocks of rows, so that the wide values between them never exist whole. One that later
/// steps read too, as backward does, is computed again in their blocks. Assumes: overlaps have been separated.
void stream_wide_values(Procedure& procedure, const CostModel& costs);

}  // namespace braid
