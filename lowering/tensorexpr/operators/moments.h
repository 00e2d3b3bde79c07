#pragma once

#include "lowering/tensorexpr/operators/op_builder.h"

namespace braid::te {

/// The mean of some elements and their spread around it. They may be in a wider type than the elements.
struct Moments {
  /// The sum of the squared deviations over `degrees`, and its root. `degrees` has the type of `mean`.
  Term variance(Term degrees) const { return squares / degrees * unit * unit; }
  Term deviation(Term degrees) const { return sqrt(squares / degrees) * unit; }

  Term mean;
  /// The sum of the squared deviations, each measured in `unit`, which is a power of two.
  Term squares, unit;
};

/// The range of variances that must neither overflow nor underflow.
enum class Spread : uint8_t {
  /// Those whose sum of squares fits the elements' type, as in eager's norms, apart from batch norm on the CPU.
  OfNorms,
  /// Any that the elements can have, as in eager's `std` on the CPU.
  Any,
};

/// Guarantees: accuracy does not suffer from a large mean, and equal elements have their own value for a mean and no
/// spread. Floats are widened only where doubles are cheap. `source` tells how the elements lie in memory.
Moments moments(OpBuilder& op, const View& source, Term x, const AxisList& axes, Spread spread);

}  // namespace braid::te
