#include "backend/explain/explain_run.h"

#include "backend/target/target.h"

namespace braid {

namespace {

/// Of the step that has just run.
std::string what_computed(const PlanStep& step, const Execution& execution) {
  if (const auto* kernel = std::get_if<KernelCall>(&step.action))
    return kernel->executable->is_interpreted() ? "an interpreted kernel" : "a generated kernel";
  const auto [implementation, routine, epilogue] = execution.last_call();
  if (implementation.empty() && routine == nullptr) return "ATen";
  return c10::str(routine != nullptr ? routine->name() : implementation,
                  epilogue != nullptr ? ", with an epilogue" : "");
}

}  // namespace

void ExplainedRun::run_steps(Execution& execution, size_t begin, size_t end) {
  execution.keep_calls_apart();
  steps_.resize(execution.plan().steps.size());
  for (size_t step = begin, next = 0; step < end; step = next) {
    std::unique_ptr<Moment> start = target().now();
    next = execution.advance(step);
    spans_.push_back({step, std::move(start), target().now()});
    steps_[step].computed_by = what_computed(execution.plan().steps[step], execution);
  }
}

void ExplainedRun::finish(const Execution& execution, const GuardedPlan* planned, c10::IntArrayRef dims,
                          c10::IntArrayRef values) {
  const ActivityScope measuring(Activity::Measuring);
  target().synchronize();
  for (const Span& span : spans_) steps_[span.step].seconds += span.end->seconds_since(*span.start);
  explain_run({execution.trace(), execution.plan(), planned, dims, values, steps_, planning_.compiles()});
}

}  // namespace braid
