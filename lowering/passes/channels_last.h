#pragma once

#include <c10/util/FunctionRef.h>

#include "lowering/cost_model.h"
#include "lowering/graph.h"

namespace braid {

/// Moves the temporaries around some convolutions to new buffers in which the channels are adjacent, so that a network
/// in the default layout runs channels-last inside. Inputs and live buffers keep eager's strides.
/// Assumes: those convolutions read and write any layout at little extra cost.
void move_channels_last(Graph& graph, c10::function_ref<bool(const Operation&)> is_convolution, const CostModel& costs);

}  // namespace braid
