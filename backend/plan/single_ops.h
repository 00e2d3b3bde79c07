#pragma once

#include <c10/util/flat_hash_map.h>

#include <map>
#include <mutex>

#include "backend/plan/planner.h"

namespace braid {

/// The formulas of the ops in one table of calls, each lowered on its own. With them a graph that has no plan computes
/// what its plan will, bit for bit. Any thread may use it.
class SingleOps {
 public:
  struct Formula;

  /// For each entry, a routine that finds its tensors through the trace, or null if the op has no formula.
  std::vector<std::shared_ptr<const Routine>> routines_for(const Trace& trace, Codegen& codegen);

 private:
  std::shared_ptr<const Routine> routine_for(const Trace& trace, const Trace::Entry& entry, Codegen& codegen);

  std::mutex mutex_;
  /// By Call::id.
  ska::flat_hash_map<int64_t, std::shared_ptr<const Routine>> routines_;
  /// Keyed by the node and its small sizes. A formula serves all the larger sizes for which its guards hold.
  std::map<std::pair<const Node*, std::vector<int64_t>>, std::vector<std::shared_ptr<const Formula>>> formulas_;
};

}  // namespace braid
