#pragma once

#include "lowering/cost_model.h"
#include "lowering/graph.h"

/// Two changes to a graph that spare a decoder the copying of its whole cache for each token. Both hold only for
/// attention that Braid's kernels compute.
namespace braid {

/// Attention over keys and values whose heads were repeated into a copy reads the originals.
void share_repeated_heads(Graph& graph, const CostModel& costs);

/// See growing_caches.h.
void grow_caches_in_place(Graph& graph, const CostModel& costs);

}  // namespace braid
