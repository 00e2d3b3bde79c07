#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Draws a dense mask of bools as `bernoulli_` does. Returns false, having drawn nothing, where only ATen can.
bool flip_coins_with_vectors(const at::Tensor& mask, double probability, const at::Generator& generator);

/// For programs, whose random ops run inside their plan. Makes `bernoulli_` with one probability, as dropout calls it,
/// write a byte for each element. A stage converts the bytes, so the rest of dropout fuses, in backward too. The random
/// numbers are the same as in eager.
void draw_masks_as_bytes(Procedure& procedure, const CostModel& costs);

}  // namespace braid
