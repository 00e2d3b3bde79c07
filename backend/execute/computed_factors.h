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
  /// Which of the call's operands it is, for each store of the formula. A second one is attention's values, which have
  /// a line for each term.
  std::vector<size_t> operands;
  /// The first of those operands or its transpose, whichever is contiguous along its last dimension. Each row of this
  /// view is a *line*. It has no batch dimension if all the products of a batch share one matrix.
  View lines;
  bool has_a_line_for_each_term;
  /// How many rows of the other factor each of its elements is multiplied by.
  Sym rows;
  /// As `formula_of` gives it.
  te::Kernel formula = {};
  /// As in FormulaSources.
  bool is_packed = false, is_of_weights = false;
};

/// Returns them by the index of their steps. A factor that is not quantized (`is_packed`) counts only if it is a single
/// matrix of weights, and is multiplied by at most `few_rows` rows. If there are candidates, this first runs
/// `rename_overwrites`.
/// Assumes: one store for each kernel.
std::map<size_t, ComputedFactor> find_computed_factors(Procedure& procedure, int64_t few_rows, const CostModel& costs);

}  // namespace braid
