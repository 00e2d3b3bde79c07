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

  /// The prologue that computes one of the call's views, or null if that view is stored. The pointer stays valid if
  /// this object is moved.
  const ComputedMatrix* in_place_of(const View& view) const;
  /// Points the prologues at the operands and scalars of this run.
  void bind(const Frame& frame);

 private:
  /// `views_` and `matrices_` have an entry for each store of the formula.
  std::vector<const View*> views_;
  std::vector<ComputedMatrix> matrices_;
  std::vector<ComputedMatrix::Source> sources_;
};

}  // namespace braid
