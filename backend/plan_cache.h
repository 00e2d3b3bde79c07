#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "backend/planner.h"

namespace braid {

/// The plans of one graph: one structure with one set of live storages.
class GraphPlans {
 public:
  /// A plan that serves these dims, with `values` filled in for it, or null. A miss may start making one.
  GuardedPlan* find(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values, Codegen& codegen,
                    const std::shared_ptr<const void>& keep_alive);

 private:
  GuardedPlan* match(c10::IntArrayRef dims, std::vector<int64_t>& values) const;
  void collect_job();

  std::optional<SizePattern> seen_;
  std::vector<std::unique_ptr<GuardedPlan>> plans_;
  std::shared_ptr<PlanJob> job_;
  int64_t misses_ = 0, plans_made_ = 0;
  bool cannot_be_planned_ = false;
};

/// From now on, a plan takes over at a fixed run of its graph, as it does under deterministic algorithms.
void take_plans_at_fixed_runs();

/// Unlike the count of plans made, this does not depend on how long they take.
int64_t plans_started();

/// The traces seen so far, sharing their prefixes. Following a known trace builds nothing.
class TraceTrie {
 public:
  /// For each operand, its slot and whether that has contents from before the trace.
  using Wiring = c10::SmallVector<int32_t, 6>;

  struct Vertex {
    const Vertex* parent = nullptr;
    const Node* node = nullptr;
    Wiring wiring;
    Vertex* last_child = nullptr;
    /// For the traces that end here, by which slots are live.
    std::map<std::vector<bool>, GraphPlans> plans;
  };

  Vertex* root() { return &vertices_.front(); }
  Vertex* step(Vertex* from, const Node* node, const Wiring& wiring) {
    Vertex* expected = from->last_child;
    return expected != nullptr && expected->node == node && expected->wiring == wiring
               ? expected
               : find_or_add(from, node, wiring);
  }
  size_t size() const { return vertices_.size(); }

 private:
  Vertex* find_or_add(Vertex* from, const Node* node, const Wiring& wiring);

  std::deque<Vertex> vertices_{1};
  ska::flat_hash_map<size_t, Vertex*> edges_;
};

}  // namespace braid
