#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Has an int32 product whose factors are copies of int8 matrices read those instead. That is how quantized models
/// multiply on a device that their library does not know.
void multiply_bytes_directly(Procedure& procedure, const CostModel& costs);

}  // namespace braid
