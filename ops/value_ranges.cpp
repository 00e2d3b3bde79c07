// The `range:` rules of ops/value_rules.h.

#include <c10/core/WrapDimMinimal.h>

#include "ops/call.h"
#include "ops/value_rules.h"

namespace braid::ranges {
namespace {

using Bound = ValueRange::Bound;

ValueRange unknown() { return ValueRange::of(c10::kLong); }

/// Takes a function that is monotonic in each operand, for any one value of the other.
template <class Function>
ValueRange at_corners(const ValueRange& a, const ValueRange& b, const Function& function) {
  if (a.is_empty() || b.is_empty()) return {};
  const auto [lowest, highest] = std::minmax({function(a.lowest, b.lowest), function(a.lowest, b.highest),
                                              function(a.highest, b.lowest), function(a.highest, b.highest)});
  return {lowest, highest};
}

ValueRange scaled_other(const RangeQuestion& question) {
  return at_corners(question.values_of("other"), question.values_of("alpha"), std::multiplies());
}

ValueRange at_least(const ValueRange& values, const ValueRange& limit) {
  return at_corners(values, limit, [](Bound a, Bound b) { return std::max(a, b); });
}

ValueRange at_most(const ValueRange& values, const ValueRange& limit) {
  return at_corners(values, limit, [](Bound a, Bound b) { return std::min(a, b); });
}

bool is_given(const Call& call, std::string_view name) {
  const Argument* argument = call.argument_named(name);
  return argument != nullptr && (argument->kind != Argument::Kind::Constant || !argument->constant.isNone());
}

}  // namespace

ValueRange assignment(const RangeQuestion& question) {
  return question.copied_from("value").joined(question.copied_from("src"));
}

ValueRange selection(const RangeQuestion& question) {
  if (is_given(question.call, "reduce")) return unknown();
  ValueRange range = assignment(question);
  for (const char* name : {"self", "other", "tensors", "weight"}) range = range.joined(question.copied_from(name));
  return range;
}

ValueRange zeros(const RangeQuestion& /*question*/) { return {0, 0}; }

ValueRange positions(const RangeQuestion& question) {
  const Call& call = question.call;
  const Layout& self = call.operands[0];
  if (!is_given(call, "dim") || self.sizes.empty()) return {0, self.numel() - 1};
  return {0, self.sizes[c10::maybe_wrap_dim(call.argument_named("dim")->constant.toInt(), std::ssize(self.sizes))] - 1};
}

ValueRange values_and_positions(const RangeQuestion& question) {
  return question.result == 0 ? selection(question) : positions(question);
}

ValueRange insertion_points(const RangeQuestion& question) {
  const Call& call = question.call;
  const std::optional<size_t> sorted =
      call.operand_named(is_given(call, "boundaries") ? "boundaries" : "sorted_sequence");
  return sorted ? ValueRange{0, call.operands[*sorted].sizes.back()} : unknown();
}

ValueRange sequence(const RangeQuestion& question) {
  const Call& call = question.call;
  const ValueRange start = is_given(call, "start") ? question.values_of("start") : ValueRange{0, 0};
  const ValueRange step = is_given(call, "step") ? question.values_of("step") : ValueRange{1, 1};
  return at_corners(start, at_corners(step, {0, call.results[0].numel() - 1}, std::multiplies()), std::plus());
}

ValueRange sum(const RangeQuestion& question) {
  return at_corners(question.values_of("self"), scaled_other(question), std::plus());
}

ValueRange difference(const RangeQuestion& question) {
  return at_corners(question.values_of("self"), scaled_other(question), std::minus());
}

ValueRange product(const RangeQuestion& question) {
  return at_corners(question.values_of("self"), question.values_of("other"), std::multiplies());
}

/// Where nothing is negative, every mode of rounding gives the same.
ValueRange quotient(const RangeQuestion& question) {
  const ValueRange dividend = question.values_of("self"), divisor = question.values_of("other");
  return dividend.lowest >= 0 && divisor.lowest > 0 ? at_corners(dividend, divisor, std::divides()) : unknown();
}

ValueRange remainder(const RangeQuestion& question) {
  const ValueRange divisor = question.values_of("other");
  return divisor.lowest > 0 ? ValueRange{0, divisor.highest - 1} : unknown();
}

ValueRange clamp(const RangeQuestion& question) {
  ValueRange range = question.values_of("self");
  if (is_given(question.call, "min")) range = at_least(range, question.values_of("min"));
  return is_given(question.call, "max") ? at_most(range, question.values_of("max")) : range;
}

ValueRange maximum(const RangeQuestion& question) {
  return at_least(question.values_of("self"), question.values_of("other"));
}

ValueRange minimum(const RangeQuestion& question) {
  return at_most(question.values_of("self"), question.values_of("other"));
}

ValueRange masked(const RangeQuestion& question) {
  ValueRange range = unknown();
  for (const ValueRange& mask : {question.values_of("self"), question.values_of("other")}) {
    if (mask.lowest >= 0) range = {0, std::min(range.highest, mask.highest)};
  }
  return range;
}

/// Any count, even a negative one, moves a value towards 0 or -1.
ValueRange shifted_right(const RangeQuestion& question) {
  constexpr Bound kLongestShift = 63;
  ValueRange counts = question.values_of("other");
  if (counts.lowest < 0) counts = {0, kLongestShift};
  return at_corners(question.values_of("self"), counts,
                    [&](Bound value, Bound count) { return value >> std::min(count, kLongestShift); });
}

}  // namespace braid::ranges
