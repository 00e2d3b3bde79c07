#pragma once

#include <c10/util/FunctionRef.h>

#include "lowering/cost_model.h"
#include "lowering/graph.h"

namespace braid {

/// Those of a convolution's tensors that are images, and not weights. An element may be null.
using ImageViews = c10::SmallVector<const View*, 3>;

/// Moves the temporaries around some convolutions to new buffers in which the channels are adjacent, so that a network
/// in the default layout runs channels-last inside. Inputs and live buffers keep eager's strides.
/// `images_of` gives none for any other op.
/// Assumes: those convolutions read and write any layout at little extra cost.
void move_channels_last(Graph& graph, c10::function_ref<ImageViews(const Operation&)> images_of,
                        const CostModel& costs);

}  // namespace braid
