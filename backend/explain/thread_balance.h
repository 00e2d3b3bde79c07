#pragma once

#include <string>
#include <vector>

#include "backend/execute/launcher.h"
#include "lowering/codegen/cpu/team.h"

namespace braid {

/// While one exists, this thread divides each step's work as if for `threads` threads, and records how evenly that
/// would load them. An ATen call counts as the work of one thread.
class ThreadBalance final : public StepObserver {
 public:
  struct Step {
    std::string name;
    double seconds, seconds_of_busiest;
  };

  explicit ThreadBalance(int64_t threads);
  ThreadBalance(const ThreadBalance&) = delete;
  ThreadBalance& operator=(const ThreadBalance&) = delete;
  ~ThreadBalance() override;

  /// This thread's, or null.
  static ThreadBalance* current();

  void run_steps(Execution& execution, size_t begin, size_t end) override;
  void note_uncaptured(size_t /*step*/, std::string /*obstacle*/) override {}
  /// In the order in which they ran.
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Rehearsal rehearsal_;
  std::vector<Step> steps_;
};

}  // namespace braid
