#pragma once

#include <c10/core/Event.h>

#include <chrono>
#include <optional>

#include "backend/execute/execution.h"
#include "backend/explain/explain.h"

namespace braid {

/// Measures one flush for the open explanations. While it exists, this thread makes plans itself.
class ExplainedRun {
 public:
  /// Execution::run, with each step timed.
  void run_steps(Execution& execution, size_t begin, size_t end);
  /// Says why no CUDA graph holds a step that has been run.
  void note_uncaptured(size_t step, std::string obstacle) { steps_[step].obstacle = std::move(obstacle); }
  /// Waits for the GPU, and hands over the measures.
  void finish(const Execution& execution, const GuardedPlan* planned, c10::IntArrayRef dims, c10::IntArrayRef values);

 private:
  /// When the backing device reaches this point of its work.
  class Moment {
   public:
    Moment();
    double seconds_since(const Moment& earlier) const;

   private:
    std::chrono::steady_clock::time_point on_host_;
    std::optional<c10::Event> on_gpu_;
  };
  struct Span {
    size_t step;
    Moment start, end;
  };

  ForegroundPlanning planning_;
  std::vector<RunMeasures::Step> steps_;
  std::vector<Span> spans_;
};

}  // namespace braid
