#pragma once

#include <string>

#include "backend/execute/execution.h"

namespace braid {

/// Takes the steps of a run one by one, to time them.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  /// In place of Execution::run.
  virtual void run_steps(Execution& execution, size_t begin, size_t end) = 0;
  /// Says why a step that has been run could not have been replayed.
  virtual void note_uncaptured(size_t step, std::string obstacle) = 0;
};

/// A target's own way to run one plan, with what it keeps between runs.
class Launcher {
 public:
  virtual ~Launcher() = default;
  /// Runs all the steps, through the observer if there is one.
  virtual void run(Execution& execution, StepObserver* observer) = 0;
};

}  // namespace braid
