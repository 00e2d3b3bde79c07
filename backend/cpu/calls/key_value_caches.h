#pragma once

#include "lowering/cost_model.h"
#include "lowering/graph.h"

/// Two graph passes that keep a decoder from copying its whole KV cache for each token. Both apply only to attention
/// that Braid's kernels compute.
namespace braid {

/// Attention over keys and values whose heads were repeated into a copy reads the originals.
void share_repeated_heads(Graph& graph, const CostModel& costs);

/// See growing_caches.h.
void grow_caches_in_place(Graph& graph, const CostModel& costs);

}  // namespace braid
