#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include "backend/size_pattern.h"
#include "backend/trace.h"
#include "lowering/plan.h"

namespace braid {

/// What the CUDA target keeps with a plan between runs.
struct ReplayState {
  virtual ~ReplayState() = default;
};

/// A plan with the sizes that it serves.
struct GuardedPlan {
  SizePattern pattern;
  Tape tape = {};
  Plan plan = {};
  std::unique_ptr<ReplayState> replay = {};
};

/// The making of one plan.
class PlanJob {
 public:
  /// `keep_alive` owns the calls and nodes that the trace points to.
  PlanJob(Trace trace, SizePattern pattern, Codegen& codegen, std::shared_ptr<const void> keep_alive);

  /// Makes the plan on this thread, or waits if another thread already is.
  void finish();
  /// The same, but Ctrl-C ends the wait, and may leave the job unfinished.
  void finish_unless_interrupted();
  bool is_finished() const { return is_finished_; }
  /// Null if the plan could not be made, of which the first failure warns.
  std::unique_ptr<GuardedPlan> take();

  /// Of the waiting jobs, the one whose graph ran last goes first.
  void mark_wanted();
  int64_t last_wanted() const { return last_wanted_; }

 private:
  Trace trace_;
  std::unique_ptr<GuardedPlan> result_;
  Codegen& codegen_;
  std::shared_ptr<const void> keep_alive_;
  std::string error_;
  std::atomic<bool> is_finished_{false};
  std::atomic<int64_t> last_wanted_{0};
};

/// Hands the job to the planner's thread, which runs at low priority. It is dropped if its owner lets go first.
void plan_in_background(const std::shared_ptr<PlanJob>& job);

/// Waits until the planner's thread has nothing to do.
void wait_for_planner();
/// Ends the planner's thread, before the process tears down what it uses.
void stop_planner();
/// The thread is gone in a forked child. If it was at work, it may have left locks taken, and the child makes no plans.
void reset_planner_after_fork();

}  // namespace braid
