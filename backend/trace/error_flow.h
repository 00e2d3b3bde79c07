#pragma once

#include <map>
#include <vector>

#include "backend/storage/fault.h"
#include "backend/trace/trace.h"

namespace braid {

/// By the position of the op in the trace.
using Failures = std::map<int, std::shared_ptr<Fault>>;

/// Errors follow the recorded data flow, so that which tensors are lost does not depend on what was fused.
struct ErrorFlow {
  /// Takes each slot's damage from before the trace. `is_skippable` says, by position, whether an op is left out when
  /// it is lost, as a builtin is. A kernel runs on stand-ins instead, and spoils what it writes.
  ErrorFlow(const Trace& trace, std::vector<Damage> earlier, const Failures& failures,
            const std::vector<bool>& is_skippable);

  /// After the trace.
  std::vector<Damage> by_slot;
  /// By position: the op failed, or reads something that is damaged.
  std::vector<bool> is_lost;
};

}  // namespace braid
