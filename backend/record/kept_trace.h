#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/record/work.h"

namespace braid {

/// A trace that is run many times, as a program's is. It shares its plans with every trace of the same structure.
class KeptTrace {
 public:
  /// Its live slots are marked, and the caller keeps its calls alive.
  explicit KeptTrace(Trace trace) : trace_(std::move(trace)) {}

  /// What a slot stands for in one run.
  struct Binding {
    /// Null for a temporary. A buffer that is only read may be on several slots.
    LazyBuffer* buffer = nullptr;
    bool is_written = false;
  };

  /// Runs it beside the open traces, after those that bear on its buffers or its generators. `place_operands` gets a
  /// copy of the trace's operands, to give them this run's offsets. Several threads may call it at once.
  void run(c10::ArrayRef<Binding> slots, c10::function_ref<void(std::vector<Trace::Operand>&)> place_operands);

 private:
  class Run;

  Obstacle find_obstacle(c10::ArrayRef<Binding> slots) const;
  /// Finds its plans by the path through the trie that recording it would take.
  void link(Knowledge& knowledge);

  // Under the recorder's lock.
  Trace trace_;
  /// The table that its calls are from. The graph is valid for as long as that is the latest knowledge's.
  std::shared_ptr<CallTable> table_;
  PhasedGraph* graph_ = nullptr;
};

}  // namespace braid
