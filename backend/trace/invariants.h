#pragma once

#include "backend/trace/trace.h"
#include "lowering/cost_model.h"

namespace braid {

/// Takes work out of loops. Where a loop computes the same values again and again, from the same tensors and numbers,
/// all its readers get the first result. The other copies stay in the trace, but nothing reads them, and so they never
/// run. Returns whether an operand has changed. Assumes: the live slots are marked.
bool share_invariants(Trace& trace, const CostModel::Invariants& costs);

}  // namespace braid
