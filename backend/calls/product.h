#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// A GEMM: `result = left @ right + bias`, for two matrices or two batches of them. Throughout Braid its operands are
/// called *factors*, its K dimension the *depth*, and an index along K a *term*. A factor is a vector only in ops that
/// no target implements, such as `mv` and `dot`.
struct Product {
  /// Nothing if the call is of another kind, or nothing needs its result. So too for the other descriptions.
  static std::optional<Product> of(const NamedArguments& arguments);

  bool is_batched() const { return left.dim() == 3; }
  Sym rows() const { return left.dim() > 1 ? left.sizes[left.dim() - 2] : 1; }
  Sym depth() const { return left.sizes.back(); }
  Sym columns() const { return right.dim() > 1 ? right.sizes.back() : 1; }
  /// Whether it accumulates into its result, whose dtype may then be wider than the factors'.
  bool adds_to_result() const { return bias == &result; }
  double multiplications(SizeOf size_of) const {
    return elements_in(left, size_of) * static_cast<double>(size_of(columns()));
  }

  const View &left, &right;
  /// It broadcasts to the result. Null if there is none.
  const View* bias;
  const View& result;
  /// False if the op has an `alpha` or `beta` other than 1, or a number for its bias. Only ATen handles those.
  bool is_plain_sum;
};

}  // namespace braid::calls
