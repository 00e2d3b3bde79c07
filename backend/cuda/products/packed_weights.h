#pragma once

#include "lowering/passes/procedure.h"

namespace braid {

/// Turns a product of a few rows and a dequantized weight into a sum in float32, whose kernel reads the packed weight.
/// Assumes: one store for each kernel.
void sum_over_packed_weights(Procedure& procedure, const CostModel& costs);

}  // namespace braid
