#pragma once

#include "backend/check/agreement.h"
#include "backend/check/checking.h"
#include "backend/execute/execution.h"
#include "backend/plan/planner.h"

namespace braid {

/// Compares a plan with the builtins on one run's data. The builtins make the real run. The plan then runs beside it,
/// on copies of what it writes, and after each step its results are compared and then replaced by the builtins', so
/// that a mismatch belongs to the step that shows it.
class PlanCheck {
 public:
  /// Whether the plan has not yet passed with this run's sizes, alignments and settings. Those decide its kernel
  /// launches and its libraries' algorithms.
  static bool is_due(const Trace& trace, const GuardedPlan& planned);

  /// Takes each slot's storage as it is before the run. Null if there is no memory for the copies.
  static std::unique_ptr<PlanCheck> prepare(const Trace& trace, GuardedPlan& planned, c10::IntArrayRef values,
                                            const std::vector<c10::Storage>& inputs);

  /// What the real run must follow: the recorded builtins, keeping whatever is to be compared.
  const Plan& reference_plan() const { return reference_plan_; }

  const Plan& checked_plan() const { return planned_.plan; }

  /// Takes the finished real run, and notes the verdict in the plan. Returns whether it passed.
  bool compare_with(Execution& reference);

 private:
  /// A buffer of the plan that holds the last value of a slot.
  struct Result {
    int slot;
    Output output;
    /// The position of the last op that writes the slot.
    int position;
  };

  PlanCheck(const Trace& trace, GuardedPlan& planned, c10::IntArrayRef values, std::vector<c10::Storage> inputs);

  void find_results();
  /// The inputs for another run, with copies of those that are written. It also restores the generators' states.
  std::vector<c10::Storage> start_again() const;
  bool run_beside(Execution& reference);
  bool agrees(const Result& result, const PlanStep& step, const c10::Storage& actual, const c10::Storage& expected,
              const std::set<int>& suspects) const;
  c10::Storage run_nudged(const Result& result, const std::set<int>& suspects, Nudge& nudge) const;

  const Trace& trace_;
  GuardedPlan& planned_;
  c10::IntArrayRef values_;
  Plan reference_plan_;
  /// By slot.
  std::vector<c10::Storage> inputs_;
  std::vector<bool> is_written_;
  GeneratorStates generators_;
  /// By the step of the plan that completes them.
  std::vector<std::vector<Result>> results_;
};

}  // namespace braid
