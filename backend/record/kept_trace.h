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
  };

  /// Runs it beside the open traces, after those that bear on its buffers or its generators. `operands` are the
  /// trace's, with this run's offsets. Several threads may call it at once.
  ///
  /// Returns false, having run none of it, if one of its ops may raise or has to run at once: a plan could not stop
  /// at just that op.
  bool run(c10::ArrayRef<Binding> slots, std::vector<Trace::Operand> operands);

 private:
  class Run;

  Obstacle find_obstacle(c10::ArrayRef<Binding> slots) const;
  /// Finds its plans by the path through the trie that recording it would take.
  void link(Knowledge& knowledge);

  bool has_requirements_;

  // Under the recorder's lock.
  Trace trace_;
  /// The table that its calls are from. The graph is valid for as long as that is the latest knowledge's.
  std::shared_ptr<CallTable> table_;
  GraphPlans* graph_ = nullptr;
};

}  // namespace braid
