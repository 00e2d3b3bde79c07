#pragma once

#include <exception>
#include <map>
#include <vector>

#include "backend/trace.h"

namespace braid {

/// By the position of the op in the trace.
using Failures = std::map<int, std::exception_ptr>;

/// Errors follow the recorded data flow, so that which tensors are lost does not depend on what was fused.
struct ErrorFlow {
  /// Takes each slot's error from before the trace.
  ErrorFlow(const Trace& trace, std::vector<std::exception_ptr> errors, const Failures& failures);

  /// After the trace.
  std::vector<std::exception_ptr> by_slot;
  /// By position: the op failed, or reads something that is lost.
  std::vector<bool> is_lost;
};

}  // namespace braid
