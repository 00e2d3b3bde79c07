#include "ops/call.h"

#include <ATen/native/TypeProperties.h>

#include <algorithm>
#include <span>

#include "ops/signature.h"

namespace braid {
namespace {

bool is_generator(const c10::Argument& formal) {
  const auto optional = formal.type()->cast<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == c10::TypeKind::GeneratorType;
}

/// Factors such as `alpha` and `value` take no part in type promotion.
bool number_promotes(const c10::Argument& formal) {
  const std::string& name = formal.name();
  return name == "self" || name == "other" || name == "exponent" || name == "min" || name == "max";
}

}  // namespace

bool widens(const Call& call, int64_t result_bytes) {
  const Operator& op = *call.op;
  int64_t operand_bytes = 0;
  for (const Layout& operand : call.operands) operand_bytes += operand.storage_bytes();
  const bool has_parts = op.declared.is_fusible || op.out_form || op.effects.computes == Computes::Distances;
  return has_parts && result_bytes >= 2 * operand_bytes;
}

bool writes_argument(const Operator& op, c10::ArrayRef<c10::IValue> stack, size_t argument) {
  const c10::AliasInfo* alias = op.schema().arguments()[argument].alias_info();
  if (alias != nullptr && alias->isWrite()) return true;
  if (std::ranges::count(op.effects.unannounced_writes, argument) == 0) return false;
  const std::optional<int> training = op.schema().argumentIndexWithName("training");
  return !training || stack[*training].toBool();
}

bool reads_on_host(const Operator& op, c10::ArrayRef<c10::IValue> stack, size_t argument) {
  return std::ranges::count(op.effects.dropout_state_on_host, argument) > 0 &&
         stack[op.schema().argumentIndexWithName("dropout_p").value()].toDouble() != 0;
}

bool draws_random_numbers(const Operator& op, c10::ArrayRef<c10::IValue> stack) {
  if (!op.effects.is_random) return false;
  const std::optional<int> dropout = op.schema().argumentIndexWithName("dropout_p");
  return !dropout || stack[*dropout].toDouble() != 0;
}

Call::Call(const Operator& called, c10::ArrayRef<c10::IValue> stack)
    : op(&called), is_random(draws_random_numbers(called, stack)) {
  using Kind = Argument::Kind;
  at::native::ResultTypeState promotion;
  for (size_t i = 0; i < stack.size(); ++i) {
    const c10::IValue& value = stack[i];
    const c10::Argument& formal = op->schema().arguments()[i];
    Argument& argument = arguments.emplace_back();
    const auto add_operand = [&](const at::Tensor& tensor) {
      operands.push_back(Layout::of(tensor));
      is_written.push_back(writes_argument(called, stack, i));
      writes = writes || is_written.back();
    };
    if (value.isTensor() && value.toTensor().defined()) {
      const at::Tensor& tensor = value.toTensor();
      argument.kind = tensor.is_privateuseone() ? Kind::Tensor : Kind::HostTensor;
      argument.dtype = tensor.scalar_type();
      argument.is_wrapped_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
      if (argument.kind == Kind::Tensor) add_operand(tensor);
      if (argument.kind == Kind::HostTensor && writes_argument(called, stack, i)) is_recordable = false;
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      argument.kind = value.isTensorList() ? Kind::Tensors : Kind::OptionalTensors;
      for (const c10::IValue& element : value.toListRef()) {
        argument.is_present.push_back(element.isTensor() && element.toTensor().defined());
        if (!argument.is_present.back()) continue;
        add_operand(element.toTensor());
        if (op->effects.masks_set_sizes && c10::elementSize(operands.back().dtype) == 1) is_recordable = false;
      }
    } else if (is_generator(formal)) {
      argument.kind = Kind::Generator;
    } else if (value.isScalar() && !Signature::is_pinned(op->role(i), value.toScalar())) {
      argument.kind = Kind::Number;
      argument.dtype = value.toScalar().type();
    } else {
      argument.constant =
          value.isTensor() && formal.type()->kind() == c10::TypeKind::OptionalType ? c10::IValue() : value;
      if (op->role(i) == Role::Setting && value.isScalar()) argument.dtype = value.toScalar().type();
    }
    if (!op->declared.is_fusible) continue;
    try {
      if (value.isTensor()) promotion = at::native::update_result_type_state(value.toTensor(), promotion);
      if (value.isScalar() && number_promotes(formal))
        promotion = at::native::update_result_type_state(value.toScalar(), promotion);
      promoted = at::native::result_type(promotion);
    } catch (const c10::Error&) {
      promoted = c10::ScalarType::Undefined;  // the float8 and wide unsigned types promote with nothing
    }
  }
  try {
    if (op->effects.checks != nullptr) requirements = op->effects.checks(*this);
  } catch (const c10::IndexError&) {  // NOLINT(bugprone-empty-catch): running the op reports its bad dimension
  }
}

const Argument* Call::argument_named(std::string_view name) const {
  const std::optional<int> position = op->schema().argumentIndexWithName(name);
  return position ? &arguments[*position] : nullptr;
}

std::optional<size_t> Call::operand_named(std::string_view name) const {
  const Argument* argument = argument_named(name);
  if (argument == nullptr || argument->kind != Argument::Kind::Tensor) return std::nullopt;
  return taken_before(*argument).first;
}

std::pair<size_t, size_t> Call::taken_before(const Argument& argument) const {
  using enum Argument::Kind;
  size_t tensors = 0, scalars = 0;
  for (const Argument& earlier : std::span(arguments.data(), &argument)) {
    tensors += earlier.kind == Tensor ? 1 : std::ranges::count(earlier.is_present, true);
    scalars += earlier.kind == Number || earlier.kind == HostTensor ? 1 : 0;
  }
  return {tensors, scalars};
}

void Call::add_fresh_result(Layout layout) {
  if (!layout.defined()) return returns.push_back({Return::Kind::Constant, 0, at::Tensor()});
  returns.push_back({Return::Kind::Fresh, results.size(), {}});
  result_bytes.push_back(layout.storage_bytes());
  results.push_back(std::move(layout));
}

std::vector<int64_t> Call::structure() const {
  // A declared op's constants are the words that its signature would have with the other arguments left out.
  Signature constants(*op);
  const int64_t address_of_op = std::exchange(constants.words[0], 0);
  std::vector<int64_t> result{address_of_op, static_cast<int64_t>(promoted), is_random ? 1 : 0};
  for (const Argument& argument : arguments) {
    const bool is_structural = op->pins_constant(&argument - arguments.data()) && !argument.constant.isTensor();
    constants.add(is_structural ? argument.constant : c10::IValue());
    result.insert(result.end(), {static_cast<int64_t>(argument.kind), static_cast<int64_t>(argument.dtype),
                                 argument.is_wrapped_number ? 1 : 0, std::ssize(argument.is_present)});
    result.insert(result.end(), argument.is_present.begin(), argument.is_present.end());
  }
  result.insert(result.end(), constants.words.begin(), constants.words.end());
  result.insert(result.end(), is_written.begin(), is_written.end());
  for (const Layout& layout : operands) layout.append_structure(result);
  for (const Return& value : returns) result.push_back(static_cast<int64_t>(value.kind));
  for (const Layout& layout : results) layout.append_structure(result);
  return result;
}

std::unique_ptr<Node> Call::make_node() const {
  NodeParts parts{op->name(), structure(), {}, {}, &op->schema()};
  for (const Layout& layout : operands) parts.operands.emplace_back(layout.dtype, layout.sizes.size());
  if (!op->is_declared()) return braid::make_node<BoxedNode>(std::move(parts));
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].kind == Argument::Kind::Constant && op->pins_constant(i))
      parts.attributes.emplace_back(op->schema().arguments()[i].name(), arguments[i].constant);
  }
  return op->declared.make_node(std::move(parts));
}

}  // namespace braid
