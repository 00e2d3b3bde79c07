#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// `result = left @ right + bias`, for two matrices or two batches of them. Only ops that no target implements, such as
/// `mv` and `dot`, have a vector for a factor.
struct Product {
  /// Nothing if the call is of another kind, or nothing needs its result. So too for the other descriptions.
  static std::optional<Product> of(const NamedArguments& arguments);

  bool is_batched() const { return left.dim() == 3; }
  Sym rows() const { return left.dim() > 1 ? left.sizes[left.dim() - 2] : 1; }
  Sym depth() const { return left.sizes.back(); }
  Sym columns() const { return right.dim() > 1 ? right.sizes.back() : 1; }
  /// It adds to a total, which may be of a wider dtype than the factors.
  bool adds_to_result() const { return bias == &result; }
  double multiplications(SizeOf size_of) const {
    return elements_in(left, size_of) * static_cast<double>(size_of(columns()));
  }

  const View &left, &right;
  /// It broadcasts to the result. Null if there is none.
  const View* bias;
  const View& result;
  /// Otherwise the op also scales a term, or has a number for its bias, which only ATen honours.
  bool is_plain_sum;
};

}  // namespace braid::calls
