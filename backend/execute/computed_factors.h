#pragma once

#include "backend/calls/product.h"
#include "lowering/passes/formulas.h"

namespace braid {

/// A factor of a product, or the keys or values of attention, that is a pointwise expression such as a dequantization.
struct ComputedFactor {
  Sym depth() const { return lines.sizes.end()[has_a_line_for_each_term ? -2 : -1]; }
  Sym columns() const { return lines.sizes.end()[has_a_line_for_each_term ? -1 : -2]; }
  bool is_batched() const { return lines.dim() > 2; }

  bool is_right;
  /// Among the call's operands, one for each store of the formula. A second is the values that go with keys, and so has
  /// a line for each term.
  std::vector<size_t> operands;
  /// The first of those or its transpose, whichever has adjacent elements along its last dimension. It has no dimension
  /// for a batch of products that all share one matrix.
  View lines;
  bool has_a_line_for_each_term;
  /// Those of the other factor that meet each of its elements.
  Sym rows;
  /// As `formula_of` gives it.
  te::Kernel formula = {};
  /// As in FormulaSources.
  bool is_packed = false, is_of_weights = false;
};

/// By the index of their steps. One that is not packed is found only if it is a single matrix of weights, and meets at
/// most `few_rows`. It renames overwrites first, if there may be any. Assumes: one store for each kernel.
std::map<size_t, ComputedFactor> find_computed_factors(Procedure& procedure, int64_t few_rows, const CostModel& costs);

}  // namespace braid
