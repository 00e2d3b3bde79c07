#pragma once

#include <c10/core/ScalarType.h>

#include "lowering/sym.h"

namespace braid {

using AxisOrder = c10::SmallVector<size_t, 5>;
/// The axes from the smallest stride to the largest.
AxisOrder stride_order(c10::ArrayRef<Sym> strides);

/// A strided window on a buffer, in elements of `dtype`: a tensor as a plan sees it, with sizes that may be symbols.
/// The stride of a dimension of size 1 is 0. docs/internals/architecture.md says how it differs from a Layout and an
/// Access.
struct View {
  int buffer = -1;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Syms sizes, strides;
  Sym offset;
  bool is_conj = false, is_neg = false;

  /// All but the buffer, for the attributes of TorchScript's nodes: the dtype, the two bits, the offset, the sizes and
  /// the strides.
  std::vector<int64_t> encode() const;
  static View decode(int buffer, c10::IntArrayRef codes);

  /// Row by row, from the start of the buffer.
  static View dense(int buffer, c10::ScalarType dtype, const Syms& sizes);

  /// Only builtins honour the conjugate and the negative bit.
  bool has_math_bits() const { return is_conj || is_neg; }
  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  bool empty() const;
  /// No two indices share an element.
  bool is_injective() const;
  /// It reaches every element of a buffer of this size exactly once.
  bool covers(Sym bytes) const;
};

std::ostream& operator<<(std::ostream& out, const View& view);

}  // namespace braid
