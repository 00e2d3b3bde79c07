#pragma once

#include "lowering/cost_model.h"
#include "lowering/torchscript/pattern.h"
#include "lowering/torchscript/script_graph.h"

/// GraphBuilder::finish runs these. TorchScript's own would need an alias analysis of Braid's nodes, and know nothing
/// of the buffers in which values lie.
namespace braid {

/// Removes each node that no output depends on, unless it draws random numbers.
void drop_dead_nodes(ScriptGraph& script);

/// Has the readers of an op that repeats a recent one read that one instead, unless a tensor still holds its result.
void merge_duplicates(ScriptGraph& script, const CostModel& costs);

/// Replaces each match with a braid::library_call. Assumes: no dead node, since it counts readers.
void apply_patterns(ScriptGraph& script, c10::ArrayRef<Pattern> patterns);

/// Throws unless the graph is well formed, and each op reads the value that its operand's buffer holds at that point.
void verify_graph(const ScriptGraph& script, std::string_view after_pass);

}  // namespace braid
