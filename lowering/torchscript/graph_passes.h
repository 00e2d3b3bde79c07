#pragma once

#include "lowering/torchscript/pattern.h"
#include "lowering/torchscript/script_graph.h"

/// GraphBuilder::finish runs these. TorchScript's own would need an alias analysis of Braid's nodes, and know nothing
/// of the buffers in which values lie.
namespace braid {

/// Removes each node that no output depends on, unless it draws random numbers.
void drop_dead_nodes(ScriptGraph& script);

/// Has the readers of an op that repeats a recent one read that one instead, unless a tensor still holds its result.
void merge_duplicates(ScriptGraph& script);

/// Replaces each match with a braid::library_call. Assumes: no dead node, since it counts readers.
void apply_patterns(ScriptGraph& script, c10::ArrayRef<Pattern> patterns);

}  // namespace braid
