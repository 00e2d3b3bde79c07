#include "backend/explain/explain_run.h"

#include "backend/target/target.h"

namespace braid {

void ExplainedRun::run_steps(Execution& execution, size_t begin, size_t end) {
  steps_.resize(execution.plan().steps.size());
  for (size_t step = begin; step < end; ++step) {
    std::unique_ptr<Moment> start = target().now();
    execution.run(step, step + 1);
    spans_.push_back({step, std::move(start), target().now()});
  }
}

void ExplainedRun::finish(const Execution& execution, const GuardedPlan* planned, c10::IntArrayRef dims,
                          c10::IntArrayRef values) {
  target().synchronize();
  for (const Span& span : spans_) steps_[span.step].seconds = span.end->seconds_since(*span.start);
  explain_flush({execution.trace(), execution.plan(), planned, dims, values, steps_, planning_.compiles()});
}

}  // namespace braid
