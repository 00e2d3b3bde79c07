#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/record/work.h"

namespace braid {

/// A trace that is run many times, as a program's is. It shares its plans with every trace of the same structure.
class KeptTrace {
 public:
  /// Its live slots are marked, and the caller keeps its calls alive.
  explicit KeptTrace(Trace trace);

  /// What a slot stands for in one run.
  struct Binding {
    /// Null for a temporary. A buffer that is only read may be on several slots.
    LazyBuffer* buffer = nullptr;
    bool is_written = false;
    /// How many bytes further into its storage each of its operands lies than the trace says.
    int64_t shift = 0;
  };

  /// Runs it beside the open traces, after those that bear on its buffers or its generators. Several threads may call
  /// it at once.
  ///
  /// Returns false, having run none of it, if one of its ops may raise or has to run at once: a plan could not stop
  /// at just that op.
  bool run(c10::ArrayRef<Binding> slots);

 private:
  class Run;
  /// A copy of the trace with the offsets and storage sizes of one run. Most runs have the same ones as the last run,
  /// and reuse its copy with no work for each op.
  struct Placed {
    Trace trace;
    /// Keeps this copy's calls valid, even if another thread links the original to a new table.
    std::shared_ptr<CallTable> table;
    /// The shift and the bytes of each slot that has a buffer.
    std::vector<std::pair<int64_t, int64_t>> places;
    FoundPlan plan = {};
  };

  Obstacle find_obstacle(c10::ArrayRef<Binding> slots) const;
  /// Finds its plans by the path through the trie that recording it would take.
  void link(Knowledge& knowledge);
  std::shared_ptr<Placed> take_placed_for(c10::ArrayRef<Binding> slots);

  bool has_requirements_;

  // Under the recorder's lock.
  Trace trace_;
  /// The table that the trace's calls are from. `graph_` is valid only while this is the table of Knowledge::latest.
  std::shared_ptr<CallTable> table_;
  GraphPlans* graph_ = nullptr;
  /// Null while a run has it.
  std::shared_ptr<Placed> last_placed_;
};

/// The trace's operands, with the shifts of these bindings.
std::vector<Trace::Operand> placed_operands(const Trace& trace, c10::ArrayRef<KeptTrace::Binding> slots);

}  // namespace braid
