#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Where both factors of an int32 product are widened copies of int8 matrices, multiplies the int8 matrices instead.
/// Quantization libraries widen them on a device that they do not know.
void multiply_bytes_directly(Procedure& procedure, const CostModel& costs);

}  // namespace braid
