#pragma once

#include "lowering/tensorexpr/ir.h"

/// What follows for a pointwise kernel from the ranges of its whole numbers.
namespace braid::te {

/// Both ends are inclusive. They are exact up to 2^53.
struct Interval {
  bool lies_in(const Interval& other) const { return other.lowest <= lowest && highest <= other.highest; }
  bool is_one_value() const { return lowest == highest; }

  double lowest, highest;
};

/// For each expression, bounds on it if it is always a whole number.
std::vector<std::optional<Interval>> whole_ranges(const Kernel& kernel);

/// The kernel for runs in which the scalars that are given have these bits. It has no rounding or check that cannot
/// change a value, and computes in Int where a Long would not need more. So Gather and Bound may take Ints.
/// Assumes: each Scalar's payload is an index into that list.
Kernel specialize(const Kernel& kernel, c10::ArrayRef<std::optional<int64_t>> scalars);

}  // namespace braid::te
