#pragma once

#include <c10/util/FunctionRef.h>

#include <string_view>
#include <vector>

#include "ops/value_range.h"

namespace braid {

struct Call;

/// All that a call needs of its tensors' values. Nothing if that cannot be said in ranges.
using Requirements = std::optional<std::vector<Requirement>>;

/// What a range rule works from.
struct RangeQuestion {
  /// The values in an argument, which may be a tensor, a list of tensors or a number.
  ValueRange values_of(std::string_view argument) const { return find(argument, /*is_copied=*/false); }
  /// The same for an argument whose elements reach the result unchanged, if at all. It is empty if the op lacks it.
  ValueRange copied_from(std::string_view argument) const { return find(argument, /*is_copied=*/true); }

  const Call& call;
  /// Which return value is asked for. It holds integers.
  size_t result;
  c10::function_ref<ValueRange(std::string_view argument, bool is_copied)> find;
};

/// A rule serves every overload of its op's name. scripts/generate_facts.py takes the names of the rules from the lines
/// below that start with one of these words.
using ValueCheck = Requirements(const Call& call);
using RangeRule = ValueRange(const RangeQuestion& question);

/// The rules that `checks:` names in ops/braid_native_functions.yaml. Each says what ATen's CPU kernel accepts. A rule
/// may be stricter than that, since a call that is not shown to meet it merely runs immediately.
namespace checks {

/// No values make it raise or crash.
ValueCheck nothing;
/// `index` counts along `dim`, from the start only or from either end.
ValueCheck index_along_dim, signed_index_along_dim;
/// `indices` has a tensor for some of the first dimensions.
ValueCheck list_of_indices;
ValueCheck rows_of_table, classes;
/// Only integers can raise, and `div` divides them as floats unless it has a rounding mode.
ValueCheck divisor, divisor_if_rounding;
/// A tensor in the place of a number is converted with a check, or has to be a valid parameter of a distribution.
ValueCheck fill_value, probability, deviation;
ValueCheck sorter;

}  // namespace checks

/// The rules that `range:` names. Each gives bounds on an integer result before it is converted to its dtype.
namespace ranges {

/// Every element is copied from an argument. `selection` includes the old elements of `self`, and `assignment` does
/// not.
RangeRule selection, assignment, zeros;
/// An index along `dim`, alone or after the elements that it belongs to.
RangeRule positions, values_and_positions;
RangeRule insertion_points, sequence;
RangeRule sum, difference, product, quotient, remainder;
RangeRule clamp, maximum, minimum;
RangeRule masked, shifted_right;

}  // namespace ranges

}  // namespace braid
