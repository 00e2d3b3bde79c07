// The `checks:` rules of ops/value_rules.h.

#include <c10/core/WrapDimMinimal.h>

#include "ops/call.h"
#include "ops/value_rules.h"

namespace braid::checks {
namespace {

Requirements none() { return std::vector<Requirement>(); }

ValueRange indices_into(int64_t size, bool counts_from_end) { return {counts_from_end ? -size : 0, size - 1}; }

/// A tensor with no dimensions is indexed as if it had one of size 1.
int64_t size_along(const Layout& layout, int64_t dim) {
  return layout.sizes.empty() ? 1 : layout.sizes[c10::maybe_wrap_dim(dim, std::ssize(layout.sizes))];
}

Requirements within(const Call& call, std::string_view argument, ValueRange allowed,
                    std::optional<int64_t> ignored = std::nullopt) {
  const std::optional<size_t> operand = call.operand_named(argument);
  if (!operand) return std::nullopt;  // it is on the host
  return std::vector<Requirement>{{*operand, allowed, ignored}};
}

Requirements along_dim(const Call& call, bool counts_from_end) {
  const std::optional<size_t> self = call.operand_named("self");
  if (!self || !fill_value(call)) return std::nullopt;
  const int64_t size = size_along(call.operands[*self], call.argument_named("dim")->constant.toInt());
  return within(call, "index", indices_into(size, counts_from_end));
}

bool is_tensor(const Argument* argument) {
  using enum Argument::Kind;
  return argument != nullptr && (argument->kind == Tensor || argument->kind == HostTensor);
}

Requirements none_if_number(const Argument* parameter) {
  return parameter == nullptr || is_tensor(parameter) ? std::nullopt : none();
}

}  // namespace

Requirements nothing(const Call& /*call*/) { return none(); }

Requirements index_along_dim(const Call& call) { return along_dim(call, /*counts_from_end=*/false); }

Requirements signed_index_along_dim(const Call& call) { return along_dim(call, /*counts_from_end=*/true); }

Requirements list_of_indices(const Call& call) {
  if (!call.operand_named("self")) return std::nullopt;
  const c10::IntArrayRef sizes = call.operands[0].sizes;
  std::vector<Requirement> requirements;
  size_t dim = 0, operand = 1, masks = 0;
  for (const bool is_present : call.argument_named("indices")->is_present) {
    if (dim >= sizes.size()) return std::nullopt;
    const bool is_mask = is_present && c10::elementSize(call.operands[operand].dtype) == 1;
    if (is_present && !is_mask) requirements.push_back({operand, indices_into(sizes[dim], /*counts_from_end=*/true)});
    dim += is_mask ? call.operands[operand].sizes.size() : 1;
    masks += is_mask ? 1 : 0;
    operand += is_present ? 1 : 0;
  }
  if (masks == 0) return requirements;
  // How many elements a mask picks must suit the other indices and the values. Any number suits a single value.
  const std::optional<size_t> values = call.operand_named("values");
  const bool has_one_value = !values || call.operands[*values].numel() == 1;
  return masks == 1 && requirements.empty() && has_one_value ? none() : std::nullopt;
}

Requirements rows_of_table(const Call& call) {
  const std::optional<size_t> table = call.operand_named("weight");
  const Argument* count = call.argument_named("num_weights");
  if (!table && count == nullptr) return std::nullopt;
  const int64_t rows = table ? size_along(call.operands[*table], 0) : count->constant.toInt();
  return within(call, "indices", indices_into(rows, /*counts_from_end=*/false));
}

Requirements classes(const Call& call) {
  const std::optional<size_t> self = call.operand_named("self");
  if (!self) return std::nullopt;
  const Layout& scores = call.operands[*self];
  return within(call, "target", indices_into(size_along(scores, scores.sizes.size() > 1 ? 1 : 0), false),
                call.argument_named("ignore_index")->constant.toInt());
}

Requirements divisor(const Call& call) {
  const Argument* other = call.argument_named("other");
  const auto is_floating = [](const Argument* argument) { return c10::isFloatingType(argument->dtype); };
  if (is_floating(other) || is_floating(call.argument_named("self"))) return none();
  // A declared op's signature checks a number, and any other op has been run with it.
  if (other->kind != Argument::Kind::Tensor) return is_tensor(other) && !call.op->is_declared() ? std::nullopt : none();
  if (!ValueRange::is_followed(call.promoted)) return std::nullopt;
  return within(call, "other", {1, ValueRange::of(call.promoted).highest});
}

Requirements divisor_if_rounding(const Call& call) {
  const Argument* mode = call.argument_named("rounding_mode");
  return mode == nullptr || mode->constant.isNone() ? none() : divisor(call);
}

Requirements fill_value(const Call& call) {
  const Argument* value = call.argument_named("value");
  return is_tensor(value) && value->dtype != call.argument_named("self")->dtype ? std::nullopt : none();
}

Requirements probability(const Call& call) { return none_if_number(call.argument_named("p")); }

Requirements deviation(const Call& call) { return none_if_number(call.argument_named("std")); }

Requirements sorter(const Call& call) { return is_tensor(call.argument_named("sorter")) ? std::nullopt : none(); }

}  // namespace braid::checks
