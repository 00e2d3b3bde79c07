#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <unordered_set>

#include "backend/execute/launcher.h"
#include "backend/plan/size_pattern.h"
#include "backend/target/target.h"
#include "backend/trace/call_table.h"
#include "backend/trace/trace.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/plan/plan.h"

namespace braid {

class SingleOps;

/// What the making of a plan needs besides the trace.
struct PlanContext {
  Codegen& codegen;
  /// It owns the calls and nodes that the trace points to.
  std::shared_ptr<const CallTable> calls;
  /// The formulas of those calls, for running op by op.
  std::shared_ptr<SingleOps> single_ops;
};

/// What a graph's latest plan was made for. Its plans share it, so it ends with the last of them.
struct PlanHistory;

/// A plan with the sizes that it serves.
struct GuardedPlan {
  SizePattern pattern;
  Tape tape = {};
  Plan plan = {};
  KeptPreparation preparation = {};
  /// Null unless the target has its own way to run it.
  std::unique_ptr<Launcher> launcher = {};
  /// Never reused, unlike the address.
  int64_t id = 0;
  std::shared_ptr<PlanHistory> history = {};
  /// For PlanCheck: a hash of the sizes, alignments and settings of each run in which the plan matched the builtins,
  /// and whether it has ever failed to.
  std::unordered_set<uint64_t> passed_checks = {};
  bool failed_check = false;
};

/// The error of the last attempt to plan this graph, if it failed.
std::optional<std::string> planning_failure(const Trace& trace);

/// Counts it, and warns the first time.
void report_planning_failure(const std::string& error);

/// One attempt to make a plan.
struct Compile {
  std::string cause;
  double seconds = 0;
  /// The kernels that had to be compiled, because no cache had them.
  int64_t kernels = 0;
  bool failed = false;
};

/// While one exists, its thread finishes each job itself instead of handing it to the planner's, compiles all
/// their kernels, and lists them here.
class ForegroundPlanning {
 public:
  ForegroundPlanning();
  ForegroundPlanning(const ForegroundPlanning&) = delete;
  ForegroundPlanning& operator=(const ForegroundPlanning&) = delete;
  ~ForegroundPlanning();

  const std::vector<Compile>& compiles() const { return compiles_; }

 private:
  std::vector<Compile> compiles_;
  std::vector<Compile>* outer_;
  CompilingAtOnce compiling_;
};

/// The making of one plan.
class PlanJob {
 public:
  using Clock = std::chrono::steady_clock;

  PlanJob(Trace trace, SizePattern pattern, PlanContext context);

  /// Makes the plan on this thread, or waits if another thread already is.
  void finish();
  /// The same, but Ctrl-C ends the wait, and may leave the job unfinished.
  void finish_unless_interrupted();
  /// Makes the plan on this thread, unless that would mean waiting for a compiler or for another thread.
  void try_from_cache();
  bool is_finished() const { return is_finished_; }
  /// Null if the plan could not be made. The first such failure warns.
  std::unique_ptr<GuardedPlan> take();

  /// Notes that its graph has run again without the plan.
  void mark_wanted() {
    last_wanted_ = Clock::now();
    ++runs_missed_;
  }
  /// The time that its graph has lost by waiting, relative to the time to compile it. It is only for ranking jobs.
  double urgency() const { return static_cast<double>(runs_missed_) * bytes_per_op_; }
  Clock::time_point last_wanted() const { return last_wanted_; }

  /// Returns whether it has yet to be handed to this process's planner. A forked child has none of its parent's queue.
  bool mark_queued() { return queued_in_.exchange(getpid()) != getpid(); }
  void mark_unqueued() { queued_in_ = 0; }

 private:
  /// Returns false, having done nothing, if another plan is being made.
  bool make_plan_if_alone();
  /// Assumes: no other plan is being made.
  void make_plan();
  /// Returns why the plan is needed.
  std::string update_history(std::vector<int64_t> dims);

  Trace trace_;
  std::unique_ptr<GuardedPlan> result_;
  PlanContext context_;
  Target& target_ = target();
  std::string error_;
  std::atomic<pid_t> queued_in_ = 0;
  std::atomic<bool> is_finished_{false};
  std::atomic<Clock::time_point> last_wanted_;
  std::atomic<int64_t> runs_missed_{0};
  double bytes_per_op_;
};

/// Hands the job to the planner's thread, which runs at low priority. It is dropped if its owner lets go first.
void plan_in_background(const std::shared_ptr<PlanJob>& job);

/// Does not start the job. Its owner finishes it when it is due, or `wait_for_planner` does if that is called first.
void plan_when_awaited(const std::shared_ptr<PlanJob>& job);

/// Returns once every job is finished, and every kernel compiled.
void wait_for_planner();
/// Ends the threads that plan and compile, before the process tears down what they use.
void stop_planner();
/// The thread is gone in a forked child. If it was at work, it may have left locks taken, and the child makes no plans.
void reset_planner_after_fork();

}  // namespace braid
