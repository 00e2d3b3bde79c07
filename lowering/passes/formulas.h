#pragma once

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/prologue.h"

/// A large temporary, such as a dequantized weight, as one expression of what it is made from.
namespace braid {

/// A kernel that computes the values which these views hold at the step `reader`, with the pointwise stages that
/// produce them inlined. Nothing if one of them has to be stored anyway. The views all have the same sizes: any batch
/// dimensions, and then lines and positions. The kernel stores each matrix densely, to a buffer that is never
/// allocated.
/// Assumes: one store for each of the procedure's kernels.
std::optional<te::Kernel> formula_of(c10::ArrayRef<View> views, size_t reader, const Procedure& procedure,
                                     const BufferUsers& users, const CostModel& costs);

/// A MatrixFormula but for its first axes, which count through a batch. Their sizes and strides may be symbols, and no
/// Op::Index moves along them. `line_axes` includes them.
struct BatchFormula : MatrixFormula {
  size_t batch_axes = 0;
};

/// What to do with a symbolic size where a MatrixFormula needs a constant. A guard on a size that grows with a KV cache
/// would need a new plan for each token.
enum class InnerSymbols : uint8_t { Guard, Decline };

/// Splits the formula's axes so that each counts through the batch, the lines or the positions of views with these
/// sizes. Nothing if an axis straddles the end of a line.
std::optional<BatchFormula> in_lines(te::Kernel kernel, const Syms& sizes, InnerSymbols symbols);

/// What a formula reads for each of its elements.
struct FormulaSources {
  FormulaSources(const te::Kernel& formula, const Procedure& procedure, const CostModel& costs);

  /// There is a large source, and all the large ones are older than the graph, as weights are.
  bool are_weights = false;
  /// Some of the large sources are integers, and together they are smaller than the result, as in a quantized tensor.
  /// They need not be older than the graph.
  bool are_packed = false;
};

}  // namespace braid
