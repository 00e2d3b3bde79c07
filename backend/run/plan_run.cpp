#include "backend/run/plan_run.h"

#include <ATen/TensorIterator.h>
#include <ATen/core/functional.h>

#include <sstream>

#include "backend/explain/thread_balance.h"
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

PlanRun::PlanRun(const Trace& trace, std::vector<Contents>& contents, GraphPlans* plans, const PlanContext& context,
                 ShareLost share_lost, FoundPlan* earlier)
    : trace_(trace),
      contents_(contents),
      context_(context),
      explained_(is_explaining() ? std::make_unique<ExplainedRun>() : nullptr) {
  if (dumping(DumpTopic::Graph)) dump_trace(trace);
  if (plans == nullptr) return;
  if (earlier != nullptr && !explained_) found_ = earlier->plan.lock();
  if (found_) {
    values_ = earlier->values;
    return;
  }
  trace.collect_dims(dims_);
  if (options().compile == CompileMode::Off) return;
  const int lookups = explained_ ? kLookupsToPlanAtOnce : 1;
  for (int k = 0; k < lookups && !found_; ++k) found_ = plans->find(trace, dims_, values_, context, share_lost);
  if (earlier != nullptr && found_) *earlier = {found_, values_};
}

const Plan& PlanRun::choose_plan() {
  const bool is_usable = found_ && !found_->failed_check;
  if (is_usable && !(is_checked_ && PlanCheck::is_due(trace_, *found_))) {
    planned_ = found_.get();
    return planned_->plan;
  }
  // A plan that is due for its check does not run until it has had it.
  if (is_usable)
    check_ = PlanCheck::prepare(trace_, *found_, values_,
                                c10::fmap(contents_, [](const Contents& slot) { return slot.backing; }));
  if (check_) return check_->reference_plan();
  return op_by_op_ = options().compile == CompileMode::Off ? plan_as_recorded(trace_) : plan_op_by_op(trace_, context_);
}

void PlanRun::start() {
  Execution& execution = execution_.emplace(trace_, choose_plan(), values_, std::vector<c10::Storage>());
  if (planned_ != nullptr) {
    prepared_ = planned_->preparation.take();
    if (!prepared_) prepared_ = std::make_unique<PreparedPlan>(planned_->plan, !target().traits.is_asynchronous);
    prepared_->update(values_);
    execution.follow(*prepared_);
  }
  for (int slot = 0; slot < std::ssize(contents_); ++slot) {
    if (contents_[slot].host_number) execution.host_numbers().note(trace_, slot, contents_[slot].host_number);
  }
  for (const auto& [slot, failure] : spoiled_before_) execution.spoil(slot, failure);
  // Last, since nothing may throw once the memory has moved.
  for (int slot = 0; slot < std::ssize(contents_); ++slot) {
    if (contents_[slot].backing) execution.storage(slot) = std::move(contents_[slot].backing);
  }
  if (check_) execution.zero_new_buffers();
}

bool PlanRun::run_steps(PauseTime pause) {
  const ActivityScope measuring(Activity::Measuring);
  const size_t steps = execution_->plan().steps.size();
  if (planned_ != nullptr && planned_->launcher) {
    planned_->launcher->run(*execution_, explained_.get());
  } else if (explained_) {
    explained_->run_steps(*execution_, 0, steps);
  } else if (ThreadBalance* balance = ThreadBalance::current()) {
    balance->run_steps(*execution_, next_step_, steps);
  } else {
    next_step_ = execution_->run(next_step_, steps, pause);
    return next_step_ == steps;
  }
  return true;
}

bool PlanRun::advance(PauseTime pause) {
  if (!execution_) start();
  try {
    if (!run_steps(pause)) return false;
    report();
  } catch (...) {
    execution_->abandon(std::current_exception());
  }
  for (int slot = 0; slot < std::ssize(contents_); ++slot) {
    if (!trace_.slots[slot].is_temporary()) contents_[slot] = execution_->take_contents(slot);
  }
  if (prepared_) planned_->preparation.keep(std::move(prepared_));
  return true;
}

bool PlanRun::needs_only_a_team() const {
  if (!prepared_ || planned_->launcher) return false;
  const std::vector<PlanStep>& steps = planned_->plan.steps;
  const auto is_small = [&](const View& view) {
    int64_t elements = 1;
    for (const Sym& size : view.sizes) elements *= size.in(values_);
    return elements < at::internal::GRAIN_SIZE;
  };
  for (size_t index = next_step_; index < steps.size(); ++index) {
    if (prepared_->threading(index) != Threading::Own) continue;
    // The libraries behind GEMMs and the like use threads even for small sizes, and their bits depend on the threads.
    const auto* call = std::get_if<CallStep>(&steps[index].action);
    if (call == nullptr || trace_.entries[call->position].call->op->effects.computes != Computes::Other ||
        !std::ranges::all_of(call->operands, is_small, &Operand::view) || !std::ranges::all_of(call->results, is_small))
      return false;
  }
  return true;
}

void PlanRun::report() {
  Execution& execution = *execution_;
  const bool has_passed_check = check_ && check_->compare_with(execution);
  if (explained_) explained_->finish(execution, planned_, dims_, values_);
  count_run(has_passed_check ? check_->checked_plan() : execution.plan(), values_,
            planned_ != nullptr || has_passed_check);
}

}  // namespace braid
