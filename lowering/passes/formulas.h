#pragma once

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/prologue.h"

/// A large temporary, such as a dequantized weight, as one expression of what it is made from.
namespace braid {

/// A stage that copies the matrix densely, with the pointwise stages behind it put in place of its loads. It gives at
/// the step `reader` what the matrix holds then. Nothing if the matrix has to be stored anyway.
/// Assumes: one store for each kernel. Its lines are along the last dimension.
std::optional<te::Kernel> formula_of(const View& matrix, size_t reader, const Procedure& procedure,
                                     const BufferUsers& users, const CostModel& costs);

/// The same kernel with axes that end where its lines do, and with guards on its inner sizes. Nothing if an axis
/// straddles the end of a line. Assumes: its stores are dense together.
std::optional<MatrixFormula> in_lines(te::Kernel kernel, Sym line_length);

/// What a formula reads for each of its elements.
struct FormulaSources {
  FormulaSources(const te::Kernel& formula, const Procedure& procedure, const CostModel& costs);

  /// There is a large source, and all the large ones are older than the graph, as weights are.
  bool are_weights = false;
  /// Some of the large ones are also integers, and together they are smaller than the result.
  bool are_packed = false;
};

}  // namespace braid
