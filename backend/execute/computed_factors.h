#pragma once

#include "backend/calls/product.h"
#include "lowering/passes/formulas.h"

namespace braid {

/// The larger factor of a product, where that is a pointwise expression of weights, such as their dequantization.
struct ComputedFactor {
  Sym depth() const { return lines.sizes[has_a_line_for_each_term ? 0 : 1]; }
  Sym columns() const { return lines.sizes[has_a_line_for_each_term ? 1 : 0]; }

  bool is_right;
  /// Among the call's operands.
  size_t operand;
  /// The factor or its transpose, whichever has adjacent elements along its last dimension.
  View lines;
  bool has_a_line_for_each_term;
  /// Those of the other factor that meet each of its elements.
  Sym rows;
  /// As `formula_of` gives it.
  te::Kernel formula = {};
  bool is_packed = false;
};

/// By the index of their steps. A factor that is not packed is found only if it meets few rows.
/// It renames overwrites first, if there may be any. Assumes: one store for each kernel.
std::map<size_t, ComputedFactor> find_computed_factors(Procedure& procedure, const CostModel& costs);

}  // namespace braid
