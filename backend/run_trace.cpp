#include "backend/run_trace.h"

#include <ATen/core/functional.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <sstream>

#include "backend/check/plan_check.h"
#include "backend/execution.h"
#include "backend/explain_run.h"
#include "backend/gpu/gpu.h"
#include "backend/gpu/replay.h"
#include "backend/lower_trace.h"
#include "backend/profiler_range.h"
#include "backend/target.h"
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

std::vector<std::exception_ptr> errors_of(c10::ArrayRef<LazyBuffer*> buffers) {
  return c10::fmap(buffers, [](const LazyBuffer* buffer) { return buffer->error; });
}

void spread_errors(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Failures& failures) {
  const ErrorFlow flow(trace, errors_of(buffers), failures);
  for (size_t slot = 0; slot < buffers.size(); ++slot) buffers[slot]->error = flow.by_slot[slot];
}

void run_plan(Execution& execution, GuardedPlan* planned, ExplainedRun* explained) {
  if (planned != nullptr && gpu() != nullptr) return run_on_gpu(execution, planned->replay, explained);
  const size_t steps = execution.plan().steps.size();
  explained != nullptr ? explained->run_steps(execution, 0, steps) : execution.run(0, steps);
}

void count_run(const Plan& plan, bool is_planned) {
  Stats& totals = stats();
  ++totals.graphs_run;
  totals.graphs_unplanned += is_planned ? 0 : 1;
  totals.ops_fused += plan.fused_ops;
  totals.ops_builtin += plan.builtin_ops;
  totals.kernels_launched += plan.kernels;
}

/// Returns the error of an allocation that failed.
std::exception_ptr plan_and_run(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, GraphPlans& plans,
                                Codegen& codegen, const std::shared_ptr<const void>& keep_alive) {
  const BackingScope scope;
  const SettingsScope settings(trace.settings);
  RECORD_FUNCTION("braid::flush", c10::ArrayRef<const c10::IValue>());
  const ProfilerRange range("braid::flush");
  if (dumping(DumpTopic::Graph)) dump_trace(trace);

  thread_local std::vector<int64_t> dims;
  thread_local std::vector<int64_t> values;
  trace.collect_dims(dims);
  const std::unique_ptr<ExplainedRun> explained = is_explaining() ? std::make_unique<ExplainedRun>() : nullptr;
  const int lookups = options().compile == CompileMode::Off ? 0 : explained ? kLookupsToPlanAtOnce : 1;
  GuardedPlan* planned = nullptr;
  for (int k = 0; k < lookups && planned == nullptr; ++k)
    planned = plans.find(trace, dims, values, codegen, keep_alive);
  if (planned != nullptr && planned->failed_check) planned = nullptr;

  // A plan that is due for its check does not run until it has had it.
  std::unique_ptr<PlanCheck> check;
  if (planned != nullptr && is_checking() && PlanCheck::is_due(trace, *planned)) {
    const auto inputs = c10::fmap(buffers, [](const LazyBuffer* buffer) { return buffer->backing; });
    check = PlanCheck::prepare(trace, *std::exchange(planned, nullptr), values, inputs);
  }
  const Plan as_recorded = planned == nullptr && !check ? plan_as_recorded(trace) : Plan();
  const Plan& plan = planned != nullptr ? planned->plan : check ? check->reference_plan() : as_recorded;

  std::vector<c10::Storage> storages;
  storages.reserve(plan.buffers.size());
  for (LazyBuffer* buffer : buffers) storages.push_back(std::move(buffer->backing));
  Execution execution(trace, plan, values, std::move(storages));
  if (std::ranges::any_of(buffers, [](const LazyBuffer* buffer) { return buffer->error != nullptr; }))
    execution.expect_missing_values(errors_of(buffers));
  for (int slot = 0; slot < std::ssize(buffers); ++slot) {
    if (buffers[slot]->host_number) execution.host_numbers().note(trace, slot, buffers[slot]->host_number);
  }
  const auto return_storages = c10::make_scope_exit([&] {
    for (int slot = 0; slot < std::ssize(buffers); ++slot) {
      buffers[slot]->backing = std::move(execution.storage(plan.final_buffers[slot]));
      buffers[slot]->host_number = execution.host_numbers().at(slot);
    }
  });
  if (check) execution.zero_new_buffers();
  run_plan(execution, planned, explained.get());
  const bool has_passed_check = check && check->compare_with(execution);
  if (explained) explained->finish(execution, planned, dims, values);
  if (execution.has_missing_values()) spread_errors(trace, buffers, execution.failures());

  count_run(has_passed_check ? check->checked_plan() : plan, planned != nullptr || has_passed_check);
  return execution.out_of_memory();
}

}  // namespace

void run_trace(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, GraphPlans& plans, Codegen& codegen,
               const std::shared_ptr<const void>& keep_alive) {
  std::exception_ptr error;
  try {
    error = plan_and_run(trace, buffers, plans, codegen, keep_alive);
  } catch (...) {
    // A failure outside any one step leaves it unknown what ran, so nothing that the trace writes may be read.
    error = std::current_exception();
    Failures failures;
    for (int position = 0; position < std::ssize(trace.entries); ++position) failures.emplace(position, error);
    spread_errors(trace, buffers, failures);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace braid
