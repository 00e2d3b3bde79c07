#pragma once

#include "lowering/graph.h"

/// What a target's passes over a graph ask about its buffers.
namespace braid {

/// The operations that use each buffer, in order.
struct OperationsByBuffer {
  explicit OperationsByBuffer(const Graph& graph);

  std::vector<std::vector<const Operation*>> readers, writers;
};

/// Whether the view is contiguous, and all that its buffer holds.
bool fills_in_order(const View& view, const Graph& graph);

}  // namespace braid
