#include "lowering/torchscript/script_graph.h"

#include <algorithm>

namespace braid {
namespace {

int integer(const jit::Node* node, c10::Symbol attribute) { return static_cast<int>(node->i(attribute)); }

int add_operand(Operation& operation, const jit::Value* tensor) {
  operation.operands.push_back({view_of(tensor)});
  return static_cast<int>(operation.operands.size()) - 1;
}

TensorListRef read_list(Operation& operation, const jit::Value* list) {
  const bool has_optional_elements = list->type()->containedType(0)->kind() == c10::TypeKind::OptionalType;
  TensorListRef tensors{{}, has_optional_elements};
  for (const jit::Value* element : list->node()->inputs()) {
    const bool is_missing = element->node()->kind() == jit::prim::Constant;
    tensors.operands.push_back(is_missing ? -1 : add_operand(operation, element));
  }
  return tensors;
}

Input read_argument(Operation& operation, const jit::Value* argument) {
  using namespace attributes;
  const jit::Node* source = argument->node();
  if (source->kind() == jit::prim::Constant) return source->ival(jit::attr::value);
  if (source->kind() == jit::prim::ListConstruct) return read_list(operation, argument);
  if (source->kind() == kinds::kGeneratorInput) return GeneratorRef{integer(source, kIndex)};
  if (source->kind() == kinds::kAttributeInput) return AttributeRef{integer(source, kOp), integer(source, kArgument)};
  if (source->kind() == kinds::kScalarInput) {
    return ScalarRef{integer(source, kIndex), static_cast<c10::ScalarType>(source->i(kDtype)),
                     static_cast<ScalarRef::Form>(source->i(kForm))};
  }
  return TensorRef{add_operand(operation, argument)};
}

}  // namespace

std::string overload_of(const jit::Node* node) {
  if (!node->kind().is_aten()) return "";
  const auto& [name, overload] = node->schema().operator_name();
  return name.substr(std::string_view("aten::").size()) + (overload.empty() ? "" : '.' + overload);
}

int buffer_of(const jit::Value* value) {
  const jit::Node* source = value->node();
  if (source->kind() == kinds::kStridedRead) return buffer_of(source->input());
  if (is_op(source)) return static_cast<int>(source->is(attributes::kBuffers).at(value->offset()));
  return integer(source, attributes::kBuffer);
}

View view_of(const jit::Value* tensor) {
  const jit::Node* source = tensor->node();
  const int buffer = buffer_of(tensor);
  if (buffer < 0) return {};
  if (source->kind() == kinds::kStridedRead) return View::decode(buffer, source->is(attributes::kView));
  return View::decode(buffer, source->ival(attributes::kViews).toListRef()[tensor->offset()].toIntVector());
}

void absorb(jit::Node* into, const jit::Node* replaced) {
  std::vector<int64_t> positions = into->is(attributes::kAbsorbed);
  positions.push_back(replaced->i(attributes::kPosition));
  std::ranges::copy(replaced->is(attributes::kAbsorbed), std::back_inserter(positions));
  into->is_(attributes::kAbsorbed, std::move(positions));
}

Operation read_operation(const ScriptGraph& script, const jit::Node* op) {
  using namespace attributes;
  Operation operation;
  operation.position = integer(op, kPosition);
  operation.recorded_name = op->s(kRecorded);
  operation.name = overload_of(op);
  if (!operation.name.empty()) operation.schema = &op->schema();
  for (const jit::Value* argument : op->inputs()) operation.arguments.push_back(read_argument(operation, argument));
  for (const int64_t operand : op->is(kWritten)) operation.operands.at(operand).is_written = true;
  for (const jit::Value* result : op->outputs())
    operation.results.push_back(result->hasUses() ? view_of(result) : View());
  operation.is_in_place = op->i(kInPlace) != 0;
  operation.promoted = static_cast<c10::ScalarType>(op->i(kPromoted));
  operation.absorbed.assign(op->is(kAbsorbed).begin(), op->is(kAbsorbed).end());
  if (op->kind() == kinds::kLibraryCall) operation.library_routine = script.routines.at(op->i(kRoutine));
  return operation;
}

}  // namespace braid
