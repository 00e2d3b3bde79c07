#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "lowering/tensorexpr/operators/op_builder.h"

namespace braid::te {

/// Those that the schema's `dim` names, or all of them.
/// Assumes: the domain is that of argument 0.
inline AxisList reduced_axes(const OpBuilder& op) {
  AxisList axes;
  const int64_t rank = op.view(0).dim();
  const std::optional<int> dim = op.operation().schema->argumentIndexWithName("dim");
  if (dim && op.has(*dim) && rank > 0) {
    const c10::IValue& value = op.constant(*dim);
    for (const int64_t d : value.isInt() ? std::vector{value.toInt()} : value.toIntVector())
      axes.push_back(c10::maybe_wrap_dim(d, rank));
  }
  return axes.empty() ? op.all_axes() : axes;
}

}  // namespace braid::te
