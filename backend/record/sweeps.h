#pragma once

#include "backend/target/recurrence.h"
#include "ops/operator.h"

/// Sweeps on braid tensors. They run at the call, so the length of a sequence is no part of any graph. `op` is the
/// layer's, for explanations.
/// Assumes: the target has a sweeper.
namespace braid {

void sweep_at_once(const Operator& op, const Sweep& sweep, const SweepStates& states);
void sweep_backward_at_once(const Operator& op, const Sweep& sweep, const SweepStates& gradients,
                            const SweepGradients& results);

}  // namespace braid
