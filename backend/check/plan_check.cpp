#include "backend/check/plan_check.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/ScopeExit.h>

#include "backend/execute/builtin.h"
#include "backend/plan/lower_trace.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr size_t kMostPassesKept = 4096;
/// Neither kernels nor libraries look at any coarser alignment, in elements.
constexpr int64_t kLargestAlignment = 256;
constexpr const char* kPlanIsDropped = "The builtins' result is kept, and they run this graph from now on.";

uint64_t form_of_run(const Trace& trace) {
  std::vector<int64_t> words{trace.settings.code()};
  for (const Trace::Entry& entry : trace.entries) words.push_back(static_cast<int64_t>(entry.call->dims_hash));
  for (const Trace::Operand& operand : trace.operands)
    words.push_back(std::countr_zero(static_cast<uint64_t>(operand.offset | kLargestAlignment)));
  return Node::hash_of(words);
}

/// The op at `last`, and the candidates that it depends on.
std::set<int> leading_to(const Trace& trace, int last, const std::set<int>& candidates) {
  std::set<int> found;
  std::vector<bool> is_needed(trace.slots.size());
  for (int position = last; position >= 0; --position) {
    const Trace::Entry& entry = trace.entries[position];
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    bool leads = position == last;
    for (size_t k = 0; k < entry.call->results.size(); ++k) leads = leads || is_needed[entry.first_result + k];
    for (size_t k = 0; k < operands.size(); ++k)
      leads = leads || (entry.call->is_written[k] && is_needed[operands[k].slot]);
    if (!leads) continue;
    for (const Trace::Operand& operand : operands) is_needed[operand.slot] = true;
    if (position == last || candidates.contains(position)) found.insert(position);
  }
  return found;
}

/// Runs one recorded op on nudged operands. In float64 it also shows how far off the builtin's own sums are.
void call_nudged(Execution& execution, int position, Nudge& nudge, bool in_float64) {
  const Trace& trace = execution.trace();
  const Trace::Entry& entry = trace.entries[position];
  const Call& call = *entry.call;
  std::vector<at::Tensor> own;
  std::vector<at::Tensor> nudged;
  for (const Trace::Operand& operand : trace.operands_of(entry)) {
    own.push_back(tensor_on(execution.ensure(operand.slot), call.operands[own.size()], operand.offset));
    nudged.push_back(in_float64 && own.back().is_floating_point() ? nudge(own.back()).to(c10::kDouble)
                                                                  : nudge(own.back()));
  }
  torch::jit::Stack stack;
  Builtin::as_recorded(trace, position)
      .bind_arguments(
          trace, [&](size_t k) { return nudged[k]; }, stack);
  call.op->handle.callBoxed(stack);
  for (size_t k = 0; k < own.size(); ++k) {
    if (call.is_written[k] && !own[k].is_same(nudged[k])) own[k].copy_(nudged[k]);
  }
  for (size_t k = 0; k < call.returns.size(); ++k) {
    if (call.returns[k].kind != Return::Kind::Fresh) continue;
    const size_t index = call.returns[k].index;
    tensor_on(execution.ensure(entry.first_result + static_cast<int>(index)), call.results[index], 0)
        .copy_(stack[k].toTensor());
  }
}

}  // namespace

bool PlanCheck::is_due(const Trace& trace, const GuardedPlan& planned) {
  return !planned.passed_checks.contains(form_of_run(trace));
}

std::unique_ptr<PlanCheck> PlanCheck::prepare(const Trace& trace, GuardedPlan& planned, c10::IntArrayRef values,
                                              const std::vector<c10::Storage>& inputs) {
  try {
    return std::unique_ptr<PlanCheck>(new PlanCheck(trace, planned, values, inputs));
  } catch (const c10::Error& error) {
    report_unchecked(error);
    return nullptr;
  }
}

PlanCheck::PlanCheck(const Trace& trace, GuardedPlan& planned, c10::IntArrayRef values,
                     std::vector<c10::Storage> inputs)
    : trace_(trace),
      planned_(planned),
      values_(values),
      reference_plan_(plan_as_recorded(trace)),
      inputs_(std::move(inputs)),
      is_written_(trace.slots.size()),
      generators_(trace) {
  find_results();
  inputs_ = start_again();
}

void PlanCheck::find_results() {
  const Plan& plan = planned_.plan;
  std::map<int, Result> last_writes;
  for (int position = 0; position < std::ssize(reference_plan_.steps); ++position) {
    for (const Output& output : outputs_of(trace_, reference_plan_.steps[position])) {
      is_written_[output.buffer] = true;
      last_writes[output.buffer] = {
          output.buffer, {plan.final_buffers[output.buffer], output.dtype, output.is_comparable}, position};
    }
  }
  if (plan.steps.empty()) return;
  std::map<int, size_t> last_writers;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    for (const Output& output : outputs_of(trace_, plan.steps[step])) last_writers[output.buffer] = step;
  }
  results_.resize(plan.steps.size());
  std::set<int> compared;
  for (const auto& [slot, result] : last_writes) {
    const auto writer = last_writers.find(result.output.buffer);
    const size_t step = writer != last_writers.end() ? writer->second : plan.steps.size() - 1;
    // A plan need not store a dead slot at all, nor its last value.
    const bool is_complete =
        writer != last_writers.end() && positions_of(plan, plan.steps[step]).contains(result.position);
    if (!trace_.slots[slot].is_live && !is_complete) continue;
    results_[plan.end_of_loops_around(step) - 1].push_back(result);
    compared.insert(slot);
  }
  for (PlanStep& step : reference_plan_.steps)
    std::erase_if(step.releases, [&](int slot) { return compared.contains(slot); });
}

std::vector<c10::Storage> PlanCheck::start_again() const {
  generators_.restore();
  std::vector<c10::Storage> storages = inputs_;
  for (size_t slot = 0; slot < storages.size(); ++slot) {
    if (is_written_[slot] && storages[slot]) storages[slot] = copy_of(storages[slot]);
  }
  return storages;
}

bool PlanCheck::compare_with(Execution& reference) {
  if (reference.failure()) return false;
  const GeneratorStates after_real_run(trace_);
  const auto restore = c10::make_scope_exit([&] { after_real_run.restore(); });
  try {
    planned_.failed_check = !run_beside(reference);
  } catch (const c10::Error& error) {
    report_unchecked(error);
    return false;
  }
  if (planned_.failed_check) return false;
  if (planned_.passed_checks.size() == kMostPassesKept) planned_.passed_checks.clear();
  planned_.passed_checks.insert(form_of_run(trace_));
  return true;
}

bool PlanCheck::run_beside(Execution& reference) {
  const Plan& plan = planned_.plan;
  Execution beside(trace_, plan, values_, start_again());
  beside.zero_new_buffers();
  const at::Tensor scalars =
      at::from_blob(const_cast<int64_t*>(beside.scalars().data()), std::ssize(beside.scalars()), c10::kLong)
          .to(target().device(), c10::kLong, /*non_blocking=*/true);
  beside.read_scalars_at(scalars.const_data_ptr<int64_t>());
  // By buffer, the ops that went into it and whose results have not been compared.
  std::vector<std::set<int>> unverified(plan.buffers.size());
  bool passes = true;
  for (size_t index = 0; index < plan.steps.size(); index = beside.leave_step(index)) {
    const PlanStep& step = plan.steps[index];
    std::set<int> suspects = positions_of(plan, step);
    for (const BufferUse& use : step.uses)
      suspects.insert(unverified[use.buffer].begin(), unverified[use.buffer].end());
    for (const Output& output : outputs_of(trace_, step)) unverified[output.buffer] = suspects;
    try {
      beside.run_step(step);
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const c10::Error& error) {
      report_mismatch(trace_, suspects, "a step", c10::str("it raised \"", error.msg(), '"'), kPlanIsDropped);
      return false;
    }
    if (!beside.is_in_last_block(step)) continue;
    for (const Result& result : results_[index]) {
      if (step.outermost_loop) suspects = unverified[result.output.buffer];
      const c10::Storage& expected = reference.storage(result.slot);
      c10::Storage& actual = beside.ensure(result.output.buffer);
      if (result.output.is_comparable) passes = agrees(result, step, actual, expected, suspects) && passes;
      actual = expected;
      unverified[result.output.buffer].clear();
    }
  }
  return passes;
}

bool PlanCheck::agrees(const Result& result, const PlanStep& step, const c10::Storage& actual,
                       const c10::Storage& expected, const std::set<int>& suspects) const {
  const auto elements = [&](const c10::Storage& storage) {
    return elements_of(storage, trace_.slots[result.slot].bytes, result.output.dtype);
  };
  const std::optional<std::string> difference =
      disagreement(elements(actual), elements(expected), may_use_tf32(trace_, step),
                   [&](Nudge& nudge) { return elements(run_nudged(result, suspects, nudge)); });
  if (!difference) {
    ++stats().checks_passed;
    return true;
  }
  report_mismatch(trace_, leading_to(trace_, result.position, suspects),
                  std::holds_alternative<KernelCall>(step.action) ? "a kernel" : "a call", *difference, kPlanIsDropped);
  return false;
}

c10::Storage PlanCheck::run_nudged(const Result& result, const std::set<int>& suspects, Nudge& nudge) const {
  const GeneratorStates in_the_plan(trace_);
  const auto restore = c10::make_scope_exit([&] { in_the_plan.restore(); });
  Execution trial(trace_, reference_plan_, {}, start_again());
  trial.zero_new_buffers();
  const std::set<int> nudged = leading_to(trace_, result.position, suspects);
  for (int position = 0; position <= result.position; ++position) {
    const Call& call = *trace_.entries[position].call;
    const PlanStep& step = reference_plan_.steps[position];
    const auto tries = [&](bool in_float64) {
      try {
        call_nudged(trial, position, nudge, in_float64);
        return true;
      } catch (const c10::Error&) {
        return false;  // many ops have no float64 form, or a dtype among their arguments
      }
    };
    // Random ops and attention's backward take state that only an ordinary step gives them.
    const bool can_nudge =
        nudged.contains(position) && !call.is_random && call.op->effects.dropout_state_on_host.empty();
    if (!can_nudge || !(tries(/*in_float64=*/true) || tries(/*in_float64=*/false))) trial.run_step(step);
    trial.leave_step(position);
  }
  return trial.storage(result.slot);
}

}  // namespace braid
