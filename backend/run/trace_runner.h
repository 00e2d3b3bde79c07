#pragma once

#include "backend/run/phase_run.h"

namespace braid {

/// Runs one trace at a time, phase by phase, and can pause between two steps.
class TraceRunner {
 public:
  /// The arguments must stay as they are until the run is over, and nothing else may use the buffers.
  void start(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, PhasedGraph& graph, Codegen& codegen,
             std::shared_ptr<const void> keep_alive);
  /// Goes on until the run is over or it is time to pause. It throws only when memory ran out or the device failed,
  /// and only once the run is over.
  void resume(PauseTime pause);
  bool is_running() const { return job_.has_value(); }

 private:
  struct Job {
    const Trace& trace;
    c10::ArrayRef<LazyBuffer*> buffers;
    PhasedGraph& graph;
    Codegen& codegen;
    std::shared_ptr<const void> keep_alive;
    size_t phases_done = 0;
    /// To be raised at the end.
    std::shared_ptr<Fault> fault = {};
  };

  /// Returns whether the current phase is over.
  bool advance_phase(PauseTime pause);
  void raise_at_end(const std::shared_ptr<Fault>& fault);

  std::optional<Job> job_;
  std::optional<PhaseRun> run_;
  PhaseRun::Sizes sizes_;
};

}  // namespace braid
