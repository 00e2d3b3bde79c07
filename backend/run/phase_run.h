#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "backend/check/plan_check.h"
#include "backend/execute/execution.h"
#include "backend/explain/explain_run.h"
#include "backend/plan/phases.h"

namespace braid {

/// When a run on the CPU should stop between two steps, if at all.
using PauseTime = std::optional<std::chrono::steady_clock::time_point>;

/// One run of a phase through the best plan at hand. It holds the memory of the phase's buffers while it exists.
class PhaseRun {
 public:
  /// The sizes of one run. Their memory serves the next.
  struct Sizes {
    std::vector<int64_t> dims, values;
  };

  /// `keep_alive` owns the trace's calls.
  PhaseRun(const Phase& phase, Sizes& sizes, Codegen& codegen, const std::shared_ptr<const void>& keep_alive);
  PhaseRun(const PhaseRun&) = delete;
  PhaseRun& operator=(const PhaseRun&) = delete;
  ~PhaseRun();

  /// Runs one step or more, and returns whether the run is over. Each buffer that it writes then has its contents or
  /// its damage.
  bool advance(PauseTime pause);
  /// Set if an allocation failed.
  const std::shared_ptr<Fault>& out_of_memory() const { return execution_->out_of_memory(); }

 private:
  GuardedPlan* find_plan(Codegen& codegen, const std::shared_ptr<const void>& keep_alive);
  void finish();

  Phase phase_;
  Sizes& sizes_;
  std::unique_ptr<ExplainedRun> explained_;
  GuardedPlan* planned_ = nullptr;
  std::unique_ptr<PlanCheck> check_;
  Plan as_recorded_;
  std::optional<Execution> execution_;
  size_t next_step_ = 0;
};

/// For a failure outside any one step, which leaves it unknown what ran: nothing that the phase writes may be read.
void lose_writes(const Phase& phase, const std::shared_ptr<Fault>& fault);

}  // namespace braid
