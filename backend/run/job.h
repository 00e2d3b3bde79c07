#pragma once

#include "backend/run/phase_run.h"

namespace braid {

/// One run of a trace, phase by phase. It owns all that it works on and touches no tensor and no recorder, so any
/// thread can run it, or take it over after a pause, while others record.
class Job {
 public:
  /// `contents` has an element for each slot.
  Job(Trace trace, std::vector<Contents> contents, std::shared_ptr<PhasedGraph> graph, PlanContext context);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Goes on until the run is over or it is time to pause, and returns whether it is over. The caller holds no lock.
  bool resume(PauseTime pause);

  // Once it is over:
  /// What is now in each slot that it wrote.
  std::vector<Contents>& contents() { return contents_; }
  /// Set if memory ran out or the device failed, which the caller should raise at once.
  const std::shared_ptr<Fault>& fault() const { return fault_; }
  /// So that the next trace can use its memory.
  Trace take_trace() { return std::move(trace_); }

 private:
  /// Returns whether the current phase is over.
  bool advance_phase(PauseTime pause);
  bool must_run_alone() const;
  void note_fault(const std::shared_ptr<Fault>& fault);

  Trace trace_;
  std::vector<Contents> contents_;
  std::shared_ptr<PhasedGraph> graph_;
  PlanContext context_;
  size_t phases_done_ = 0;
  std::optional<Phase> phase_;
  std::optional<PhaseRun> run_;
  std::shared_ptr<Fault> fault_;
};

}  // namespace braid
