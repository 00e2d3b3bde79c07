#pragma once

#include <atomic>
#include <chrono>

#include "backend/explain/explain_report.h"

/// The explanations that are being collected. Each sees the work of all threads.
namespace braid {

namespace detail {
inline std::atomic<bool> is_explaining{false};
}
inline bool is_explaining() { return detail::is_explaining.load(std::memory_order_relaxed); }

/// Starts to collect. Returns the explanation's number.
int64_t start_explaining(CodeFolders folders);
/// A copy of what has been collected so far.
Explanation read_explanation(int64_t number);
/// Work that is still pending is left out.
Explanation stop_explaining(int64_t number);

/// What was measured in one flush.
struct RunMeasures {
  struct Step {
    double seconds = 0;
    /// Why no CUDA graph holds it. Empty if one does, or if the target has none.
    std::string obstacle;
    std::string computed_by;
  };
  const Trace& trace;
  const Plan& plan;
  /// Null if the trace ran as recorded.
  const GuardedPlan* planned;
  c10::IntArrayRef dims, values;
  c10::ArrayRef<Step> steps;
  c10::ArrayRef<Compile> compiles;
};

/// Adds a flush to every open explanation. It counts once this thread has called `note_python_line`.
void explain_flush(const RunMeasures& run);
/// Gives the Python line to what this thread has just added, if anything. It takes the GIL, so the caller holds no
/// lock.
void note_python_line();
/// Before an op is recorded. The flush at the end of a backward pass comes with the op after it, and is given the line
/// that called backward. The caller holds no lock.
void note_line_of_backward();

/// Lasts while an op runs at once, from after any flush that it forced, and adds it to every open explanation.
class ExplainedImmediateOp {
 public:
  ExplainedImmediateOp(const Operator& op, const char* cause) : cause_(cause) {
    if (is_explaining()) start(op);
  }
  ExplainedImmediateOp(const ExplainedImmediateOp&) = delete;
  ExplainedImmediateOp& operator=(const ExplainedImmediateOp&) = delete;

  /// For an op that did not throw.
  void finish() const {
    if (op_ != nullptr) report();
  }

 private:
  void start(const Operator& op);
  void report() const;

  const Operator* op_ = nullptr;
  const char* cause_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace braid
