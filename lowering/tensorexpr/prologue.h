#pragma once

#include <memory>

#include "lowering/routine.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// A matrix as a kernel that would store it densely, one *line* after another. A *position* is a place in a line.
struct MatrixFormula {
  int64_t place_value(size_t axis) const { return kernel.accesses[kernel.stores[0].access].strides[axis].hint(); }
  int64_t line_length() const { return place_value(line_axes - 1); }

  /// Its axes go from the largest stride of its store to the smallest. Only the first one's size may be a symbol, and
  /// no stride is one.
  te::Kernel kernel;
  /// The first `line_axes` axes index the lines, and the others index the positions.
  size_t line_axes = 0;
};

class PrologueExecutable;

/// A factor of a product that is never stored. The product evaluates each part where it would have read it.
struct Prologue {
  /// The buffer of each access is the number of one of the call's operands, and its offset counts from there. Each
  /// store stands for one operand; a second is attention's values.
  MatrixFormula formula;
  /// For each store, whether the GEMM's K index selects the line. Otherwise K runs along a line.
  c10::SmallVector<bool, 2> has_a_line_for_each_term;
  /// The number of rows of the other operand, if there are so few that a codegen may do the multiplication in the
  /// prologue's kernel. Otherwise 0.
  int64_t few_rows = 0;

  /// These two are filled in when the plan is assembled.
  std::shared_ptr<PrologueExecutable> executable = nullptr;
  size_t first_scalar = 0;
};

}  // namespace braid
