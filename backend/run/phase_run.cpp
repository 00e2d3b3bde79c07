#include "backend/run/phase_run.h"

#include <ATen/core/functional.h>

#include <sstream>

#include "backend/plan/lower_trace.h"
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

std::vector<Damage> damage_of(const Phase& phase) {
  return c10::fmap(phase.contents, [](const Contents* slot) { return slot->damage; });
}

void spread_damage(const ErrorFlow& flow, const Phase& phase) {
  for (size_t slot = 0; slot < phase.contents.size(); ++slot) phase.contents[slot]->damage = flow.by_slot[slot];
}

void count_run(const Plan& plan, c10::IntArrayRef values, bool is_planned) {
  Stats& totals = stats();
  ++totals.graphs_run;
  totals.graphs_unplanned += is_planned ? 0 : 1;
  totals.ops_fused += plan.fused_ops;
  totals.ops_builtin += plan.builtin_ops;
  totals.kernels_launched += launches_in_a_run(plan, values);
  if (!plan.loops.empty()) totals.blocks_streamed += blocks_in_a_run(plan, values);
}

}  // namespace

PhaseRun::PhaseRun(const Phase& phase, const PlanContext& context)
    : phase_(phase),
      explained_(is_explaining() ? std::make_unique<ExplainedRun>() : nullptr),
      has_damage_(
          std::ranges::any_of(phase.contents, [](const Contents* slot) { return slot->damage.blocks_reads(); })) {
  if (dumping(DumpTopic::Graph)) dump_trace(phase.trace);
  phase.trace.collect_dims(dims_);
  // Only builtins can leave out the writes that depend on a damaged tensor.
  if (has_damage_ || options().compile == CompileMode::Off) return;
  const int lookups = explained_ ? kLookupsToPlanAtOnce : 1;
  for (int k = 0; k < lookups && !found_; ++k) found_ = phase.plans.find(phase.trace, dims_, values_, context);
}

const Plan& PhaseRun::choose_plan() {
  const bool is_usable = found_ && !found_->failed_check;
  if (is_usable && !(is_checked_ && PlanCheck::is_due(phase_.trace, *found_))) {
    planned_ = found_.get();
    return planned_->plan;
  }
  // A plan that is due for its check does not run until it has had it.
  if (is_usable) {
    const auto inputs = c10::fmap(phase_.contents, [](const Contents* slot) { return slot->backing; });
    check_ = PlanCheck::prepare(phase_.trace, *found_, values_, inputs);
  }
  if (check_) return check_->reference_plan();
  return as_recorded_ = plan_as_recorded(phase_.trace);
}

void PhaseRun::start() {
  const Plan& plan = choose_plan();
  std::vector<c10::Storage> storages;
  storages.reserve(plan.buffers.size());
  for (Contents* slot : phase_.contents) storages.push_back(std::move(slot->backing));
  Execution& execution = execution_.emplace(phase_.trace, plan, values_, std::move(storages));
  if (has_damage_) execution.expect_missing_values(damage_of(phase_));
  for (int slot = 0; slot < std::ssize(phase_.contents); ++slot)
    execution.host_numbers().note(phase_.trace, slot, phase_.contents[slot]->host_number);
  if (check_) execution.zero_new_buffers();
}

PhaseRun::~PhaseRun() {
  for (int slot = 0; execution_ && slot < std::ssize(phase_.contents); ++slot) {
    phase_.contents[slot]->backing = std::move(execution_->storage(execution_->plan().final_buffers[slot]));
    phase_.contents[slot]->host_number = execution_->host_numbers().at(slot);
  }
}

bool PhaseRun::advance(PauseTime pause) {
  if (!execution_) start();
  const size_t steps = execution_->plan().steps.size();
  if (planned_ != nullptr && planned_->launcher) {
    planned_->launcher->run(*execution_, explained_.get());
  } else if (explained_) {
    explained_->run_steps(*execution_, 0, steps);
  } else if (!pause) {
    execution_->run(next_step_, steps);
  } else {
    while (next_step_ < steps) {
      next_step_ = execution_->advance(next_step_);
      if (next_step_ < steps && std::chrono::steady_clock::now() > *pause) return false;
    }
  }
  finish();
  return true;
}

void PhaseRun::finish() {
  Execution& execution = *execution_;
  const bool has_passed_check = check_ && check_->compare_with(execution);
  if (explained_) explained_->finish(execution, planned_, dims_, values_);
  if (execution.has_missing_values()) spread_damage(execution.error_flow(), phase_);
  count_run(has_passed_check ? check_->checked_plan() : execution.plan(), values_,
            planned_ != nullptr || has_passed_check);
}

void lose_writes(const Phase& phase, const std::shared_ptr<Fault>& fault) {
  Failures failures;
  for (int position = 0; position < std::ssize(phase.trace.entries); ++position) failures.emplace(position, fault);
  const std::vector<bool> none_skipped(phase.trace.entries.size());
  spread_damage(ErrorFlow(phase.trace, damage_of(phase), failures, none_skipped), phase);
}

}  // namespace braid
