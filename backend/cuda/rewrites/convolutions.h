#pragma once

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"

/// Rewrites around cuDNN's convolutions. Assumes: cuDNN is enabled.
namespace braid {

/// Tensor cores need the channels last, and cuDNN otherwise transposes each input and each result. So this moves the
/// temporaries around convolutions in half precision to that layout...
void lay_out_for_half_precision(Graph& graph, const CostModel& costs);
/// The same, for float32 convolutions too.
void lay_out_for_tf32(Graph& graph, const CostModel& costs);

/// ATen copies images to and from the layout that it works in, and adds the bias in a kernel of its own. These become
/// stages, which fuse with their neighbours.
void take_convolutions_apart(Procedure& procedure, const CostModel& costs);

}  // namespace braid
