#pragma once

#include <c10/util/FunctionRef.h>

#include "lowering/graph.h"

/// Two changes to a graph that spare a decoder the copying of its whole cache for each token. Both take a test for the
/// attention ops that Braid's kernels compute.
namespace braid {

using IsAttention = c10::function_ref<bool(const Operation&)>;

/// Attention over keys and values whose heads were repeated into a copy reads the originals.
void share_repeated_heads(Graph& graph, IsAttention is_attention);

/// A cat that lengthens an older tensor, and that only attention reads, writes just the new part: see gapped_storage.h.
void append_in_place(Graph& graph, IsAttention is_attention);

}  // namespace braid
