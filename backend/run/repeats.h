#pragma once

#include "backend/trace/trace.h"
#include "lowering/cost_model.h"

namespace braid {

/// Some consecutive ops of a trace.
struct Piece {
  int begin, end;
  /// The same ops come right before or after it, as in a loop or in a stack of equal layers.
  bool repeats;
};

/// Cuts the trace so that its loops fall into equal pieces. Where a piece starts in the loop's body depends on that
/// body alone, so loops of different counts get the same pieces. It returns none if nothing repeats.
std::vector<Piece> find_repeats(const Trace& trace, const CostModel::Planning& costs);

}  // namespace braid
