#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cuda/replay/replay_policy.h"
#include "backend/execute/execution.h"

namespace braid {

enum class ReplayVerdict : uint8_t {
  Passed,
  /// The results differ, or could not be compared. The outputs now hold the results of launching the steps one by one.
  Failed,
  /// There was no memory for the copies. Nothing has run.
  NotRun,
};

/// Calls `replay`, and compares what it leaves in the section's outputs with the results of launching the same steps
/// one by one, which PlanCheck has compared with the builtins. Assumes: every external has its storage.
ReplayVerdict check_replay(Execution& execution, const Section& section, c10::function_ref<void()> replay);

}  // namespace braid
