#pragma once

#include "backend/target/recurrence.h"
#include "ops/operator.h"

/// Run the time loop of a recurrent layer on braid tensors. It runs immediately, so no graph depends on the length of a
/// sequence. `op` is the layer's op, for explanations.
/// Assumes: the target has a sweeper.
namespace braid {

void sweep_at_once(const Operator& op, const Sweep& sweep, const SweepStates& states);
void sweep_backward_at_once(const Operator& op, const Sweep& sweep, const SweepStates& gradients,
                            const SweepGradients& results);

}  // namespace braid
