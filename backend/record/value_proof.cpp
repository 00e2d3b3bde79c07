#include "backend/record/value_proof.h"

#include <c10/util/ScopeExit.h>

#include "backend/record/integer_scans.h"
#include "backend/record/side_computation.h"

namespace braid {
namespace {

/// Bounds the recursion. A longer chain of ops can still be followed if ranges along it are already known.
constexpr int kMostOpsBack = 64;

ValueRange range_of_number(int64_t number, std::optional<int64_t> ignored) {
  return number == ignored ? ValueRange() : ValueRange{number, number};
}

}  // namespace

ValueProof::Values ValueProof::operand_of(const Trace::Entry& entry, size_t operand) const {
  const Trace::Operand& place = trace_.operands_of(entry)[operand];
  return {entry.call->operands[operand], place, buffers_[place.slot]};
}

ValueRange ValueProof::range_of(const Values& values, std::optional<int64_t> ignored) {
  const c10::ScalarType dtype = values.layout.dtype;
  if (values.layout.numel() == 0) return {};
  if (!ValueRange::is_followed(dtype) || values.layout.is_neg) return ValueRange::of(dtype);
  // It joins what each write has left in the storage, back to one that filled all of it.
  ValueRange range;
  for (int position = values.place.last_write; position != Trace::kBeforeTrace;) {
    const Trace::Entry& entry = trace_.entries[position];
    const Call& call = *entry.call;
    if (values.place.slot >= entry.first_result && values.place.slot < entry.first_result + std::ssize(call.results)) {
      const size_t result = values.place.slot - entry.first_result;
      if (call.results[result].dtype != dtype) return ValueRange::of(dtype);
      return range.joined(range_of_result(position, result, dtype, ignored));
    }
    const Layout& written = call.operands[0];
    if (!call.op->declared.is_in_place || written.dtype != dtype || written.is_neg) return ValueRange::of(dtype);
    range = range.joined(range_of_result(position, 0, dtype, ignored));
    if (written.fills(trace_.slots[values.place.slot].bytes)) return range;
    position = trace_.operands_of(entry)[0].last_write;
  }
  if (values.buffer == nullptr) return range;
  return range.joined(range_in_memory(*values.buffer, values.layout, values.place.offset, ignored));
}

ValueRange ValueProof::range_of_result(int position, size_t result, c10::ScalarType dtype,
                                       std::optional<int64_t> ignored) {
  const Trace::Entry& entry = trace_.entries[position];
  const Call& call = *entry.call;
  if (call.op->effects.range == nullptr || depth_ == kMostOpsBack) return ValueRange::of(dtype);
  // An `ignored` value that does not fit a dtype would be converted to another value, so it cannot be left out.
  const auto fits = [&](c10::ScalarType other) { return ValueRange::of(other).contains(*ignored); };
  if (ignored && !(fits(dtype) && fits(call.promoted))) ignored.reset();
  if (const auto found = known_.find({position, result, ignored}); found != known_.end()) return found->second;

  ++depth_;
  const auto leave = c10::make_scope_exit([&] { --depth_; });
  const auto find = [&](std::string_view name, bool is_copied) {
    const Argument* argument = call.argument_named(name);
    if (argument == nullptr) return is_copied ? ValueRange() : ValueRange::of(c10::kLong);
    return range_of_argument(entry, *argument, is_copied ? ignored : std::nullopt).converted_to(call.promoted);
  };
  const ValueRange range = call.op->effects.range({call, result, find}).converted_to(dtype);
  return known_[{position, result, ignored}] = range;
}

ValueRange ValueProof::range_of_argument(const Trace::Entry& entry, const Argument& argument,
                                         std::optional<int64_t> ignored) {
  using enum Argument::Kind;
  const auto [operand, scalar] = entry.call->taken_before(argument);
  if (argument.kind == Tensor) return range_of(operand_of(entry, operand), ignored);
  if (argument.kind == Tensors) {
    ValueRange range;
    for (size_t k = 0; k < argument.is_present.size(); ++k)
      range = range.joined(range_of(operand_of(entry, operand + k), ignored));
    return range;
  }
  if ((argument.kind == Number || argument.kind == HostTensor) && ValueRange::is_followed(argument.dtype))
    return range_of_number(trace_.scalars_of(entry)[scalar], ignored);
  return argument.constant.isInt() ? range_of_number(argument.constant.toInt(), ignored) : ValueRange::of(c10::kLong);
}

bool ValueProof::shows(const Requirement& requirement, const Values& values) {
  if (requirement.allowed.contains(range_of(values, requirement.ignored))) return true;
  if (values.place.last_write == Trace::kBeforeTrace || !ValueRange::is_followed(values.layout.dtype)) return false;
  const at::Tensor computed = compute_on_the_side(trace_, buffers_, values.layout, values.place);
  return computed.defined() && requirement.allowed.contains(scan_integers(computed, requirement.ignored));
}

bool ValueProof::shows_valid(const Trace::Entry& entry) {
  const Requirements& requirements = entry.call->requirements;
  return requirements && std::ranges::all_of(*requirements, [&](const Requirement& requirement) {
           return shows(requirement, operand_of(entry, requirement.operand));
         });
}

}  // namespace braid
