#include "lowering/torchscript/graph_passes.h"

namespace braid {

void drop_dead_nodes(ScriptGraph& script) {
  // From the end, so that a node's readers have gone before it is looked at.
  for (auto node = script.graph->nodes().rbegin(); node != script.graph->nodes().rend(); ++node) {
    const bool advances_generator = is_op(*node) && node->i(attributes::kRandom) != 0;
    if (!advances_generator && !node->hasUses()) node.destroyCurrent();
  }
}

}  // namespace braid
