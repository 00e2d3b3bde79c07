#pragma once

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/prologue.h"

/// A large temporary, such as a dequantized weight, as one expression of what it is made from.
namespace braid {

/// A kernel that copies each of the views, with the pointwise stages behind them put in place of its loads. It gives at
/// the step `reader` what they hold then. Nothing if one has to be stored anyway. The views have the same sizes: those
/// of a batch, if any, and then lines and positions. Each matrix is copied densely, to a buffer that does not exist.
/// Assumes: one store for each of the procedure's kernels.
std::optional<te::Kernel> formula_of(c10::ArrayRef<View> views, size_t reader, const Procedure& procedure,
                                     const BufferUsers& users, const CostModel& costs);

/// A MatrixFormula but for its first axes, which count through a batch. Their sizes and strides may be symbols, and no
/// Op::Index moves along them. `line_axes` includes them.
struct BatchFormula : MatrixFormula {
  size_t batch_axes = 0;
};

/// What becomes of a symbol where a MatrixFormula needs a constant. A guard on one that grows with a cache would cost a
/// plan for each token.
enum class InnerSymbols : uint8_t { Guard, Decline };

/// The formula of views with these sizes, with axes that end where its lines do. Nothing if an axis straddles the end
/// of a line.
std::optional<BatchFormula> in_lines(te::Kernel kernel, const Syms& sizes, InnerSymbols symbols);

/// What a formula reads for each of its elements.
struct FormulaSources {
  FormulaSources(const te::Kernel& formula, const Procedure& procedure, const CostModel& costs);

  /// There is a large source, and all the large ones are older than the graph, as weights are.
  bool are_weights = false;
  /// Some of the large ones are integers, and together they are smaller than the result. They may be of any age.
  bool are_packed = false;
};

}  // namespace braid
