#include "backend/run/phase_run.h"

#include <ATen/core/functional.h>

#include <sstream>

#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/replay.h"
#include "backend/plan/lower_trace.h"
#include "backend/target/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// An explanation shows what fuses even in a graph that runs once. A graph's second miss starts its plan, which is then
/// made on the spot, and the third look-up collects it.
constexpr int kLookupsToPlanAtOnce = 3;

void dump_trace(const Trace& trace) {
  std::ostringstream text;
  for (const Trace::Entry& entry : trace.entries) {
    text << "\n  ";
    for (size_t k = 0; k < entry.call->results.size(); ++k)
      text << '%' << entry.first_result + k << c10::IntArrayRef(entry.call->results[k].sizes) << ' ';
    text << "= " << entry.call->node->ToString() << " of";
    for (const Trace::Operand& operand : trace.operands_of(entry)) text << " %" << operand.slot;
  }
  dump("trace", text.str());
}

std::vector<Damage> damage_of(c10::ArrayRef<LazyBuffer*> buffers) {
  return c10::fmap(buffers, [](const LazyBuffer* buffer) { return buffer->damage; });
}

void spread_damage(const ErrorFlow& flow, c10::ArrayRef<LazyBuffer*> buffers) {
  for (size_t slot = 0; slot < buffers.size(); ++slot) buffers[slot]->damage = flow.by_slot[slot];
}

void count_run(const Plan& plan, bool is_planned) {
  Stats& totals = stats();
  ++totals.graphs_run;
  totals.graphs_unplanned += is_planned ? 0 : 1;
  totals.ops_fused += plan.fused_ops;
  totals.ops_builtin += plan.builtin_ops;
  totals.kernels_launched += plan.kernels;
}

}  // namespace

GuardedPlan* PhaseRun::find_plan(Codegen& codegen, const std::shared_ptr<const void>& keep_alive) {
  const int lookups = options().compile == CompileMode::Off ? 0 : explained_ ? kLookupsToPlanAtOnce : 1;
  GuardedPlan* found = nullptr;
  for (int k = 0; k < lookups && found == nullptr; ++k)
    found = phase_.plans.find(phase_.trace, sizes_.dims, sizes_.values, codegen, keep_alive);
  return found != nullptr && found->failed_check ? nullptr : found;
}

PhaseRun::PhaseRun(const Phase& phase, Sizes& sizes, Codegen& codegen, const std::shared_ptr<const void>& keep_alive)
    : phase_(phase), sizes_(sizes), explained_(is_explaining() ? std::make_unique<ExplainedRun>() : nullptr) {
  const auto& [trace, buffers, plans] = phase;
  if (dumping(DumpTopic::Graph)) dump_trace(trace);
  trace.collect_dims(sizes.dims);
  // Only builtins can leave out the writes that depend on a damaged tensor.
  const bool has_damage =
      std::ranges::any_of(buffers, [](const LazyBuffer* buffer) { return buffer->damage.blocks_reads(); });
  if (!has_damage) planned_ = find_plan(codegen, keep_alive);

  // A plan that is due for its check does not run until it has had it.
  if (planned_ != nullptr && is_checking() && PlanCheck::is_due(trace, *planned_)) {
    const auto inputs = c10::fmap(buffers, [](const LazyBuffer* buffer) { return buffer->backing; });
    check_ = PlanCheck::prepare(trace, *std::exchange(planned_, nullptr), sizes.values, inputs);
  }
  if (planned_ == nullptr && !check_) as_recorded_ = plan_as_recorded(trace);
  const Plan& plan = planned_ != nullptr ? planned_->plan : check_ ? check_->reference_plan() : as_recorded_;

  std::vector<c10::Storage> storages;
  storages.reserve(plan.buffers.size());
  for (LazyBuffer* buffer : buffers) storages.push_back(std::move(buffer->backing));
  Execution& execution = execution_.emplace(trace, plan, sizes.values, std::move(storages));
  if (has_damage) execution.expect_missing_values(damage_of(buffers));
  for (int slot = 0; slot < std::ssize(buffers); ++slot) {
    if (buffers[slot]->host_number) execution.host_numbers().note(trace, slot, buffers[slot]->host_number);
  }
  if (check_) execution.zero_new_buffers();
}

PhaseRun::~PhaseRun() {
  for (int slot = 0; slot < std::ssize(phase_.buffers); ++slot) {
    phase_.buffers[slot]->backing = std::move(execution_->storage(execution_->plan().final_buffers[slot]));
    phase_.buffers[slot]->host_number = execution_->host_numbers().at(slot);
  }
}

bool PhaseRun::advance(PauseTime pause) {
  const size_t steps = execution_->plan().steps.size();
  if (planned_ != nullptr && gpu() != nullptr) {
    run_on_gpu(*execution_, planned_->replay, explained_.get());
  } else if (explained_) {
    explained_->run_steps(*execution_, 0, steps);
  } else if (!pause) {
    execution_->run(next_step_, steps);
  } else {
    while (next_step_ < steps) {
      execution_->run(next_step_, next_step_ + 1);
      if (++next_step_ < steps && std::chrono::steady_clock::now() > *pause) return false;
    }
  }
  finish();
  return true;
}

void PhaseRun::finish() {
  Execution& execution = *execution_;
  const bool has_passed_check = check_ && check_->compare_with(execution);
  if (explained_) explained_->finish(execution, planned_, sizes_.dims, sizes_.values);
  if (execution.has_missing_values()) spread_damage(execution.error_flow(), phase_.buffers);
  count_run(has_passed_check ? check_->checked_plan() : execution.plan(), planned_ != nullptr || has_passed_check);
}

void lose_writes(const Phase& phase, const std::shared_ptr<Fault>& fault) {
  Failures failures;
  for (int position = 0; position < std::ssize(phase.trace.entries); ++position) failures.emplace(position, fault);
  const std::vector<bool> none_skipped(phase.trace.entries.size());
  spread_damage(ErrorFlow(phase.trace, damage_of(phase.buffers), failures, none_skipped), phase.buffers);
}

}  // namespace braid
