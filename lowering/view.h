#pragma once

#include <c10/core/ScalarType.h>

#include "lowering/sym.h"

namespace braid {

using AxisOrder = c10::SmallVector<size_t, 5>;
/// The axes from the smallest stride to the largest.
AxisOrder stride_order(c10::ArrayRef<Sym> strides);

/// A strided window on a buffer, in elements of `dtype`.
struct View {
  int buffer = -1;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Syms sizes, strides;
  Sym offset;
  /// It carries a conjugate or negative bit, which only builtins honour.
  bool has_math_bits = false;

  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  bool empty() const;
  /// No two indices share an element.
  bool is_injective() const;
  /// It reaches every element of a buffer of this size exactly once.
  bool covers(Sym bytes) const;
};

}  // namespace braid
