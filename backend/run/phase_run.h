#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "backend/check/plan_check.h"
#include "backend/execute/execution.h"
#include "backend/explain/explain_run.h"
#include "backend/plan/phases.h"

namespace braid {

/// When a run should stop between two steps, if at all.
using PauseTime = std::optional<std::chrono::steady_clock::time_point>;

/// One run of a phase through the best plan at hand.
class PhaseRun {
 public:
  /// Finds the plan, and may wait for a compiler. The caller holds no lock.
  PhaseRun(const Phase& phase, const PlanContext& context);
  PhaseRun(const PhaseRun&) = delete;
  PhaseRun& operator=(const PhaseRun&) = delete;
  /// From its first step until now, it has the memory of the phase's slots.
  ~PhaseRun();

  /// It is timed or checked, and so must have the RunLock alone.
  bool is_observed() const { return explained_ != nullptr || is_checked_; }

  /// Runs one step or more, under the RunLock, and returns whether the run is over. Each slot that it writes then has
  /// its contents or its damage.
  bool advance(PauseTime pause);
  /// Set if an allocation failed.
  const std::shared_ptr<Fault>& out_of_memory() const { return execution_->out_of_memory(); }

 private:
  const Plan& choose_plan();
  void start();
  void finish();

  const Phase& phase_;
  std::unique_ptr<ExplainedRun> explained_;
  const bool is_checked_ = is_checking();
  bool has_damage_;
  /// The run's sizes, and what the plan's tape makes of them.
  std::vector<int64_t> dims_, values_;
  std::shared_ptr<GuardedPlan> found_;
  /// The plan that was found, unless the builtins run in its place.
  GuardedPlan* planned_ = nullptr;
  std::unique_ptr<PlanCheck> check_;
  Plan as_recorded_;
  std::optional<Execution> execution_;
  size_t next_step_ = 0;
};

/// For a failure outside any one step, which leaves it unknown what ran: nothing that the phase writes may be read.
void lose_writes(const Phase& phase, const std::shared_ptr<Fault>& fault);

}  // namespace braid
