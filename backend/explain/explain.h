#pragma once

#include "backend/explain/activity.h"
#include "backend/explain/explain_report.h"

/// The explanations that are being collected. Each sees the work of all threads.
namespace braid {

/// Starts to collect. Returns the explanation's number.
int64_t start_explaining();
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

/// Adds a run to every open explanation. Its flush counts once this thread has called `explain_flush`.
void explain_run(const RunMeasures& run);
/// Attributes the runs that this thread has just added, if any, to Python lines. `op_origins` covers the first ops of
/// the trace. The rest, such as a program's, are attributed to the line that flushed. It takes the GIL, so the caller
/// holds no lock.
void explain_flush(c10::ArrayRef<Origin> op_origins);

/// Lasts while an op is being recorded, and adds it to every open explanation. The caller holds no lock at either end.
class ExplainedRecording {
 public:
  ExplainedRecording() {
    if (is_explained()) [[unlikely]]
      start();
  }
  ExplainedRecording(const ExplainedRecording&) = delete;
  ExplainedRecording& operator=(const ExplainedRecording&) = delete;

  bool is_explained() const { return scope_.is_timing(); }
  /// Assumes: it is explained.
  const Origin& origin() const { return *origin_; }
  /// For an op that was recorded.
  void finish() const {
    if (is_explained()) [[unlikely]]
      report();
  }

 private:
  void start();
  void report() const;

  ActivityScope scope_{Activity::Measuring};
  std::optional<Origin> origin_;
};

/// Lasts while an op runs at once, from after any flush that it forced, and adds it to every open explanation.
class ExplainedImmediateOp {
 public:
  ExplainedImmediateOp(const Operator& op, const char* cause) : op_(op), cause_(cause) {
    if (scope_.is_timing()) start();
  }
  ExplainedImmediateOp(const ExplainedImmediateOp&) = delete;
  ExplainedImmediateOp& operator=(const ExplainedImmediateOp&) = delete;

  /// For an op that did not throw.
  void finish() const {
    if (scope_.is_timing()) report();
  }

 private:
  static void start();
  void report() const;

  ActivityScope scope_{Activity::Measuring};
  const Operator& op_;
  const char* cause_;
};

}  // namespace braid
