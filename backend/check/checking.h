#pragma once

#include <set>
#include <string>

#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

/// What BRAID_CHECK's checks of plans and of CUDA graph replays share. docs/internals/testing.md describes them.
namespace braid {

bool is_checking();
/// For the doctor, which checks whatever BRAID_CHECK says. Returns the earlier state.
bool set_checking(bool is_wanted);

/// Counts the mismatch and warns of it. `positions` are the ops that may be at fault.
void report_mismatch(const Trace& trace, const std::set<int>& positions, std::string_view what,
                     std::string_view difference, std::string_view remedy);

/// Warns once that a check could not be made, as for lack of memory. What was to be checked has not been used.
void report_unchecked(const c10::Error& cause);

/// A buffer that a step writes.
struct Output {
  int buffer;
  c10::ScalarType dtype;
  /// False for the later results of an op that is not fusible. Many are workspaces, written only in part.
  bool is_comparable = true;
};
std::vector<Output> outputs_of(const Trace& trace, const PlanStep& step);

/// The recorded ops whose work a step does.
std::set<int> positions_of(const Plan& plan, const PlanStep& step);

/// Whether the step may multiply in TF32, in which two algorithms differ far more than in float32.
bool may_use_tf32(const Trace& trace, const PlanStep& step);

c10::Storage copy_of(const c10::Storage& storage);

/// The states that the generators of a trace have now, so that several runs can draw the same numbers.
class GeneratorStates {
 public:
  explicit GeneratorStates(const Trace& trace);
  void restore() const;

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace braid
