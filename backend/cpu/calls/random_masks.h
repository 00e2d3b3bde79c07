#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

namespace braid {

/// Draws a dense mask of bools as `bernoulli_` does. Returns false, having drawn nothing, where only ATen can.
bool flip_coins_with_vectors(const at::Tensor& mask, double probability, const at::Generator& generator);

/// For programs, which draw as they run. Has `bernoulli_` with one probability, which is how dropout draws, write a
/// byte for each element. A stage converts the bytes, and so all the rest of dropout fuses, in backward too. The
/// numbers are eager's.
void draw_masks_as_bytes(Procedure& procedure, const CostModel& costs);

}  // namespace braid
