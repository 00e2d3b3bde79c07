#pragma once

#include <c10/util/FunctionRef.h>

#include <set>

#include "lowering/cost_model.h"
#include "lowering/graph.h"

namespace braid {

constexpr const char* kCacheGrowsInPlace = "its cache grows in place";

/// Keeps a decoder from copying its whole KV cache for each token. A cat that lengthens an older tensor, and that only
/// attention reads, writes just the new part: see gapped_storage.h. Returns the buffers of those cats' results.
/// Assumes: each op for which `is_attention` holds can read across gaps.
std::set<int> append_in_place(Graph& graph, c10::function_ref<bool(const Operation&)> is_attention,
                              const CostModel& costs);

}  // namespace braid
