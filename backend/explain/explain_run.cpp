#include "backend/explain/explain_run.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "backend/target/target.h"
#include "ops/torch_releases.h"

namespace braid {

ExplainedRun::Moment::Moment() : on_host_(std::chrono::steady_clock::now()) {
  if (!on_cuda()) return;
  on_gpu_.emplace(c10::kCUDA, kTimingEvent).record(c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(backing_device()));
}

double ExplainedRun::Moment::seconds_since(const Moment& earlier) const {
  return on_gpu_ ? earlier.on_gpu_->elapsedTime(*on_gpu_) / 1e3
                 : std::chrono::duration<double>(on_host_ - earlier.on_host_).count();
}

void ExplainedRun::run_steps(Execution& execution, size_t begin, size_t end) {
  steps_.resize(execution.plan().steps.size());
  for (size_t step = begin; step < end; ++step) {
    Moment start;
    execution.run(step, step + 1);
    spans_.push_back({step, std::move(start), Moment()});
  }
}

void ExplainedRun::finish(const Execution& execution, const GuardedPlan* planned, c10::IntArrayRef dims,
                          c10::IntArrayRef values) {
  wait_for_backing_device();
  for (const Span& span : spans_) steps_[span.step].seconds = span.end.seconds_since(span.start);
  explain_flush({execution.trace(), execution.plan(), planned, dims, values, steps_, planning_.compiles()});
}

}  // namespace braid
