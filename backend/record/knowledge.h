#pragma once

#include <memory>

#include "backend/plan/single_ops.h"
#include "backend/record/trace_trie.h"
#include "backend/trace/call_table.h"

namespace braid {

/// All that recording has learned: calls, the traces seen, and their plans. Threads share it, under the recorder's
/// lock.
///
/// When it has grown too large it is replaced whole. Pending work keeps the one that it began with.
class Knowledge {
 public:
  /// For a trace that begins now.
  static const std::shared_ptr<Knowledge>& latest();
  /// Forgets every plan, and makes later ones with this codegen.
  static void start_again_with(Codegen& codegen);
  static void forget_if_full();

  /// Programs keep the table after the rest is forgotten.
  const std::shared_ptr<CallTable>& calls() const { return calls_; }
  bool has_too_many_calls() const;
  /// The known call with these words, which is `call` if there was none.
  const Call* intern(const Call& call, c10::IntArrayRef words);

  TraceTrie& trie() { return trie_; }
  /// The graph of a trace that ends at this vertex, and whose live slots are marked. It sets Trace::graph.
  GraphPlans& graph_at(TraceTrie::Vertex& end, Trace& trace);
  /// Throws if BRAID_CODEGEN names none.
  PlanContext plan_context() const;
  const CostModel& costs() const { return plan_context().codegen.model().costs; }
  /// The size from which its codegen streams a temporary.
  int64_t wide_bytes() const { return costs().streaming.wide_bytes; }

  /// Never reused, unlike the address.
  const int64_t id = next_id_++;

 private:
  static inline int64_t next_id_ = 0;

  std::shared_ptr<CallTable> calls_ = std::make_shared<CallTable>();
  std::shared_ptr<SingleOps> single_ops_ = std::make_shared<SingleOps>();
  TraceTrie trie_;
  /// Of all graphs in the trie. Graphs that share their vertices still have a size pattern and plans each.
  size_t graph_operands_ = 0;
  int64_t plans_before_ = plans_started();
};

}  // namespace braid
