#pragma once

#include <memory>

#include "backend/cuda/replay/replay_policy.h"
#include "backend/execute/execution.h"

namespace braid {

class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;
  virtual void replay() = 0;
};

/// The GPU operations that CUDA graph replay needs. The tests implement them on the host, so nothing in this folder
/// calls CUDA. The caller holds the RunLock exclusively.
class Gpu {
 public:
  virtual ~Gpu() = default;

  /// In order with the other work. The source may be host memory, which is read before this returns.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Whether it can have graphs at all.
  virtual bool can_capture() const { return true; }

  /// Captures the section's steps with their current addresses, sizes and builtin arguments, and runs nothing. If the
  /// capture fails, this undoes it and throws.
  /// Assumes: this thread has run the same steps, so that libraries have their handles and plans for it.
  virtual std::shared_ptr<CapturedGraph> capture(const Execution& execution, const Section& section) = 0;
  /// Gives back the memory of the temporaries, once no graph is left.
  virtual void release_graph_memory() = 0;
};

}  // namespace braid
