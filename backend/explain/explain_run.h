#pragma once

#include "backend/execute/launcher.h"
#include "backend/explain/explain.h"

namespace braid {

/// Measures one flush for the open explanations. While it exists, this thread makes plans itself.
class ExplainedRun final : public StepObserver {
 public:
  void run_steps(Execution& execution, size_t begin, size_t end) override;
  void note_uncaptured(size_t step, std::string obstacle) override { steps_[step].obstacle = std::move(obstacle); }
  /// Waits for the GPU, and hands over the measures.
  void finish(const Execution& execution, const GuardedPlan* planned, c10::IntArrayRef dims, c10::IntArrayRef values);

 private:
  struct Span {
    size_t step;
    std::unique_ptr<Moment> start, end;
  };

  ForegroundPlanning planning_;
  std::vector<RunMeasures::Step> steps_;
  std::vector<Span> spans_;
};

}  // namespace braid
