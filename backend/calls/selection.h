#pragma once

#include <c10/core/WrapDimMinimal.h>

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// The few largest or smallest elements along a dimension, as `topk` gives them.
struct Selection {
  static std::optional<Selection> of(const NamedArguments& arguments) {
    const View *input = arguments.view("self"), *values = arguments.result(0), *positions = arguments.result(1);
    if (arguments.kind() != Computes::Selection || input == nullptr || (values == nullptr && positions == nullptr))
      return std::nullopt;
    return Selection{*input, values, positions, c10::maybe_wrap_dim(arguments.constant("dim")->toInt(), input->dim()),
                     arguments.constant("largest")->toBool()};
  }

  /// Assumes: the input has a dimension.
  Sym count() const { return (values != nullptr ? values : positions)->sizes[dim]; }

  const View& input;
  /// One of them may be null, if nothing needs it.
  const View *values, *positions;
  int64_t dim;
  bool wants_largest;
};

}  // namespace braid::calls
