#pragma once

#include "backend/calls/named_arguments.h"

namespace braid::calls {

/// `result = left @ weight`, where ATen has packed the weight's 4-bit codes for its own CPU kernel. Each column has a
/// scale and a zero point for each `group` elements along K, and a weight is `(code - 8) * scale + zero` in float32.
/// All the tensors are contiguous.
struct Int4Product {
  static std::optional<Int4Product> of(const NamedArguments& arguments) {
    if (arguments.kind() != Computes::Int4Product || arguments.result(0) == nullptr) return std::nullopt;
    return Int4Product{*arguments.view("self"), *arguments.view("mat2"), *arguments.view("qScaleAndZeros"),
                       *arguments.result(0), arguments.constant("qGroupSize")->toInt()};
  }

  const View &left, &codes, &scales_and_zeros, &result;
  int64_t group;
};

}  // namespace braid::calls
