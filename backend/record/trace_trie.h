#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>
#include <map>

#include "backend/plan/plan_cache.h"

namespace braid {

/// The traces seen so far, sharing their prefixes. Following a known trace builds nothing.
class TraceTrie {
 public:
  /// For each operand, its slot and whether that has contents from before the trace.
  using Wiring = c10::SmallVector<int32_t, 6>;

  /// A bit for each slot, and then a word for the settings that plans depend on.
  using Liveness = c10::SmallVector<uint64_t, 4>;

  struct Vertex {
    const Vertex* parent = nullptr;
    const Node* node = nullptr;
    Wiring wiring;
    /// Of all the nodes and wiring from the root to here.
    uint64_t hash = 0;
    Vertex* last_child = nullptr;
    /// What was recorded here last time, which is most often what comes again.
    const Call* last_call = nullptr;
    /// For the traces that end here, by which slots are live.
    std::map<Liveness, GraphPlans> graphs;
  };

  static Wiring wiring_of(const Trace& trace, const Trace::Entry& entry) {
    Wiring wiring;
    for (const Trace::Operand& operand : trace.operands_of(entry))
      wiring.push_back(2 * operand.slot + (trace.slots[operand.slot].is_input ? 1 : 0));
    return wiring;
  }

  Vertex* root() { return &vertices_.front(); }
  Vertex* step(Vertex* from, const Node* node, const Wiring& wiring) {
    Vertex* expected = from->last_child;
    return expected != nullptr && expected->node == node && expected->wiring == wiring
               ? expected
               : find_or_add(from, node, wiring);
  }
  /// Where the trace ends.
  Vertex* follow(const Trace& trace);
  /// What Trace::graph is for the traces that end at the vertex with these slots live.
  static uint64_t identity_of(const Vertex& end, const Liveness& liveness);
  size_t size() const { return vertices_.size(); }

 private:
  Vertex* find_or_add(Vertex* from, const Node* node, const Wiring& wiring);

  std::deque<Vertex> vertices_{1};
  ska::flat_hash_map<uint64_t, Vertex*> edges_;
};

}  // namespace braid
