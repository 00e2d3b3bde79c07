#pragma once

#include <vector>

#include "backend/trace/trace.h"
#include "lowering/cost_model.h"

namespace braid {

/// Pointwise ops of a trace that recompute several activations from a few stored tensors.
struct Recipe {
  /// In the order of the trace.
  std::vector<int> positions;
  /// The slots that those ops read and do not write. Nothing later in the trace writes them either.
  std::vector<int> sources;
};

/// Finds the live tensors that take less traffic and memory to compute again later than to store now, such as the four
/// that autograd saves of a GELU which is written out in Python. `candidates` are the positions of the ops that may be
/// repeated, in order. No two recipes share an op.
/// Assumes: the live slots are marked.
std::vector<Recipe> find_recipes(const Trace& trace, c10::ArrayRef<int> candidates,
                                 const CostModel::Recomputing& costs);

}  // namespace braid
