#pragma once

#include <optional>

#include "backend/check/plan_check.h"
#include "backend/execute/execution.h"
#include "backend/explain/explain_run.h"
#include "backend/plan/plan_cache.h"

namespace braid {

/// What a look-up has found, for later runs of a trace with the very same sizes and offsets.
struct FoundPlan {
  std::weak_ptr<GuardedPlan> plan;
  std::vector<int64_t> values;
};

/// One run of a trace through the best plan at hand.
class PlanRun {
 public:
  /// Finds the plan, and may wait for a compiler. The caller holds no lock. `contents` has an element for each slot.
  /// With no `plans` it runs op by op. `earlier` may be null, and is filled in if it has no plan.
  PlanRun(
      const Trace& trace, std::vector<Contents>& contents, GraphPlans* plans, const PlanContext& context,
      ShareLost share_lost = [] { return 1.0; }, FoundPlan* earlier = nullptr);
  PlanRun(const PlanRun&) = delete;
  PlanRun& operator=(const PlanRun&) = delete;

  bool has_plan() const { return found_ != nullptr; }
  /// Before it starts: an earlier failure has left the slot without its values, so the steps that use it are skipped.
  void spoil(int slot, const std::exception_ptr& failure) { spoiled_before_.emplace_back(slot, failure); }

  /// Whether the run is timed or checked, and so must hold the RunLock exclusively.
  bool is_observed() const { return explained_ != nullptr || is_checked_; }

  /// Runs one step or more, under the RunLock, and returns whether the run is over. Each slot then has its contents.
  /// It throws only before its first step, with the contents as they were.
  bool advance(PauseTime pause);

  /// For a run that has paused: whether it has a plan, and none of the remaining steps needs ATen's thread pool.
  bool needs_only_a_team() const;
  /// For a run that has paused: the next `advance` ends it with no more steps.
  void skip_rest() { next_step_ = execution_->plan().steps.size(); }

  /// Once it is over: the error of the first step that failed, or null.
  const std::exception_ptr& failure() const { return execution_->failure(); }
  bool is_spoiled(int slot) const { return execution_->is_spoiled(slot); }

 private:
  const Plan& choose_plan();
  void start();
  /// Returns whether all steps have run.
  bool run_steps(PauseTime pause);
  void report();

  const Trace& trace_;
  /// From the first step until the last, their storages are moved into `execution_`.
  std::vector<Contents>& contents_;
  const PlanContext& context_;
  std::unique_ptr<ExplainedRun> explained_;
  const bool is_checked_ = is_checking();
  /// The run's sizes, and what the plan's tape makes of them.
  std::vector<int64_t> dims_, values_;
  std::shared_ptr<GuardedPlan> found_;
  /// The plan that was found, unless the ops run one by one in its place.
  GuardedPlan* planned_ = nullptr;
  std::unique_ptr<PlanCheck> check_;
  Plan op_by_op_;
  std::unique_ptr<PreparedPlan> prepared_;
  std::vector<std::pair<int, std::exception_ptr>> spoiled_before_;
  std::optional<Execution> execution_;
  size_t next_step_ = 0;
};

}  // namespace braid
