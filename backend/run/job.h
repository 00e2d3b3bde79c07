#pragma once

#include "backend/run/pieces.h"

namespace braid {

/// One run of a trace. It owns all that it works on and touches no tensor and no recorder, so any thread can run it, or
/// take it over after a pause, while others record.
class Job {
 public:
  /// `contents` has an element for each slot. The steps that use one with a failure are skipped.
  Job(Trace trace, std::vector<Contents> contents, std::shared_ptr<GraphPlans> plans, GraphFinder find_graph,
      PlanContext context, FoundPlan* earlier_plan);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Goes on until the run is over or it is time to pause, and returns whether it is over. The caller holds no lock.
  bool resume(PauseTime pause);

  /// For a job that has paused: whether the rest is worth running in the background, and gives the same bits there.
  bool suits_an_errand() const;

  /// For a job that has paused, and whose results nobody can read any more.
  void skip_rest() {
    if (run_) run_->skip_rest();
    if (pieces_) pieces_->skip_rest();
  }

  // Once it is over:
  /// What is now in each slot that it wrote.
  std::vector<Contents>& contents() { return contents_; }
  /// Set if some of its work failed, as when memory ran out.
  const std::exception_ptr& failure() const { return failure_; }
  /// So that the next trace can use its memory.
  Trace take_trace() { return std::move(trace_); }

 private:
  void start();
  bool advance(PauseTime pause);
  /// Returns whether `run_` is over.
  bool advance_run(PauseTime pause);
  bool must_run_alone() const;

  Trace trace_;
  std::vector<Contents> contents_;
  std::shared_ptr<GraphPlans> plans_;
  GraphFinder find_graph_;
  PlanContext context_;
  /// May be null.
  FoundPlan* earlier_plan_;
  /// Set if the trace has no plan, and runs a piece at a time.
  std::optional<Pieces> pieces_;
  /// The run of the whole trace, or of its current piece.
  std::optional<PlanRun> run_;
  std::exception_ptr failure_;
  bool is_over_ = false;
};

}  // namespace braid
