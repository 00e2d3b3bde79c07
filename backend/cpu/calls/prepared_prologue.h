#pragma once

#include "backend/cpu/products/computed_matrix.h"
#include "backend/execute/frame.h"

namespace braid {

/// The operands that a call computes itself, at the sizes for which it is prepared.
class PreparedPrologue {
 public:
  /// For a call that has none.
  PreparedPrologue() = default;
  PreparedPrologue(const CallStep& call, c10::IntArrayRef values);

  /// Takes one of the call's own views. Null if that has memory. The address outlasts a move of this object.
  const ComputedMatrix* in_place_of(const View& view) const;
  /// Points those at the sources and scalars of this run.
  void bind(const Frame& frame);

 private:
  /// One of each for each store of the formula.
  std::vector<const View*> views_;
  std::vector<ComputedMatrix> matrices_;
  std::vector<ComputedMatrix::Source> sources_;
};

}  // namespace braid
