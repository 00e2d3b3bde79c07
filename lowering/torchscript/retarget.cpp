#include "lowering/torchscript/retarget.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>

#include <algorithm>
#include <unordered_set>

namespace braid {
namespace {

namespace jit = torch::jit;

/// The ops to which a tracer passes Python's numbers as tensors.
constexpr auto kArithmetic = std::to_array<std::string_view>(
    {"add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_", "floor_divide", "floor_divide_", "true_divide"});

/// Tensors that stay on the host when a model is on a GPU, as pairs of an op and its argument.
constexpr auto kHostArguments =
    std::to_array<std::pair<std::string_view, const char*>>({{"_pack_padded_sequence", "lengths"},
                                                             {"_pad_packed_sequence", "batch_sizes"},
                                                             {"tensor_split", "tensor_indices_or_sections"}});

template <class Then, class Else>
jit::Value* insert_choice(jit::Graph& graph, jit::Value* condition, const c10::TypePtr& type, Then then, Else other) {
  jit::Node* choice = graph.insertNode(graph.create(jit::prim::If, {condition}));
  const auto add_branch = [&](auto& make_value) {
    jit::Block* block = choice->addBlock();
    const jit::WithInsertPoint inside(block);
    block->registerOutput(make_value());
  };
  add_branch(then);
  add_branch(other);
  return choice->output()->setType(type);
}

/// A factory with no tensor to take after would default to the CPU.
void give_default_device(jit::Node& node, const c10::FunctionSchema& schema, c10::Device device) {
  const std::optional<int> index = schema.argumentIndexWithName("device");
  if (!index || schema.arguments()[0].type()->kind() == c10::TypeKind::TensorType) return;
  jit::Graph& graph = *node.owningGraph();
  jit::Value* given = node.input(*index);
  if (given->mustBeNone()) {
    node.replaceInput(*index, graph.insertConstant(device));
  } else if (given->type()->kind() == c10::TypeKind::OptionalType) {
    const c10::TypePtr type = c10::DeviceObjType::get();
    node.replaceInput(*index, insert_choice(
                                  graph, graph.insert(jit::aten::__is__, {given, c10::IValue()}), type,
                                  [&] { return graph.insertConstant(device); },
                                  [&] { return graph.insertUncheckedCast(given, type); }));
  }
}

/// Traced code computes sizes with 0-d tensors. A number on the device would make each size a read of a value.
void keep_number_on_host(jit::Node& node) {
  if (node.inputs().size() < 2 || std::ranges::count(kArithmetic, node.kind().toUnqualString()) == 0) return;
  const std::optional<c10::IValue> other = jit::toIValue(node.input(1));
  if (other && other->isTensor() && other->toTensor().dim() == 0)
    node.replaceInput(1, node.owningGraph()->insertConstant(other->toTensor().cpu()));
}

void keep_arguments_on_host(jit::Node& node, const c10::FunctionSchema& schema) {
  for (const auto& [op, argument] : kHostArguments) {
    const std::optional<int> index =
        op == node.kind().toUnqualString() ? schema.argumentIndexWithName(argument) : std::nullopt;
    if (index) node.replaceInput(*index, node.owningGraph()->insert(c10::Symbol::aten("cpu"), {node.input(*index)}));
  }
}

bool is_pointwise_out_form(const jit::Node& node, const c10::FunctionSchema& schema) {
  const std::vector<c10::Argument>& arguments = schema.arguments();
  if (arguments.empty() || !arguments.back().is_out() || schema.returns().size() != 1) return false;
  return std::ranges::any_of(jit::getAllOperatorsFor(node.kind()), [&](const auto& op) {
    return std::ranges::count(op->getTags(), at::Tag::pointwise) > 0 &&
           std::equal(arguments.begin(), arguments.end() - 1, op->schema().arguments().begin(),
                      op->schema().arguments().end(), [](const c10::Argument& a, const c10::Argument& b) {
                        return a.name() == b.name() && *a.type() == *b.type();
                      });
  });
}

/// An `out=` form is a builtin, while the op itself and a copy fuse. They mean the same unless `out` is resized or
/// converted to; then the op's unused result is never computed.
void fuse_out_form(jit::Node& node) {
  jit::Graph& graph = *node.owningGraph();
  jit::Value* out = node.inputs().back();
  const auto operands = node.inputs().slice(0, node.inputs().size() - 1);
  jit::Value* result = graph.insertNode(graph.create(node.kind(), operands))->output();
  result->setType(c10::TensorType::get())->node()->setSourceRange(node.sourceRange());
  const auto have_equal = [&](c10::Symbol property) {
    return graph.insert(jit::aten::eq, {graph.insert(property, {result}), graph.insert(property, {out})});
  };
  jit::Value* fits = graph.insert(jit::aten::__and__, {have_equal(jit::aten::size), have_equal(jit::prim::dtype)});
  node.output()->replaceAllUsesWith(insert_choice(
      graph, fits, c10::TensorType::get(),
      [&] {
        return graph.insert(jit::aten::copy_, {out, result});
      },
      [&] { return graph.insertNode(graph.createClone(&node, [](jit::Value* value) { return value; }))->output(); }));
}

/// Returns whether the node has been replaced.
bool retarget_node(jit::Node& node, c10::Device device) {
  jit::Graph& graph = *node.owningGraph();
  const jit::WithInsertPoint before(&node);
  const bool is_constant = node.kind() == jit::prim::Constant;
  if (node.kind() == jit::aten::device || (is_constant && node.output()->type() == c10::DeviceObjType::get())) {
    node.output()->replaceAllUsesWith(graph.insertConstant(device));
    return true;
  }
  if (node.kind() == c10::Symbol::aten("cuda")) {
    node.output()->replaceAllUsesWith(graph.insert(jit::aten::to, {node.input(), c10::IValue(device)}));
    return true;
  }
  const c10::FunctionSchema* schema = node.kind().is_aten() ? node.maybeSchema() : nullptr;
  if (schema == nullptr) return false;
  give_default_device(node, *schema, device);
  keep_number_on_host(node);
  keep_arguments_on_host(node, *schema);
  if (!is_pointwise_out_form(node, *schema)) return false;
  fuse_out_form(node);
  return true;
}

void retarget_block(jit::Block& block, c10::Device device) {
  for (auto node = block.nodes().begin(); node != block.nodes().end(); ++node) {
    for (jit::Block* inner : node->blocks()) retarget_block(*inner, device);
    if (node->hasAttribute(jit::attr::Subgraph)) retarget_block(*node->g(jit::attr::Subgraph)->block(), device);
    if (retarget_node(**node, device)) node.destroyCurrent();
  }
}

/// Changes objects, lists and dicts in place, since several attributes may share one.
c10::IValue with_device(const c10::IValue& value, c10::Device device, std::unordered_set<const void*>& seen) {
  if (value.isDevice()) return device;
  if (value.isTuple()) {
    const c10::ivalue::Tuple& tuple = value.toTupleRef();
    std::vector<c10::IValue> elements;
    for (const c10::IValue& element : tuple.elements()) elements.push_back(with_device(element, device, seen));
    return c10::ivalue::Tuple::createNamed(std::move(elements), tuple.type());
  }
  const bool is_container = value.isObject() || value.isList() || value.isGenericDict();
  if (!is_container || !seen.insert(value.internalToPointer()).second) return value;
  if (value.isObject()) {
    c10::ivalue::Object& object = value.toObjectRef();
    for (size_t k = 0; k < object.slots().size(); ++k) object.setSlot(k, with_device(object.getSlot(k), device, seen));
  } else if (value.isList()) {
    const c10::impl::GenericList list = value.toList();
    for (size_t k = 0; k < list.size(); ++k) list.set(k, with_device(list.get(k), device, seen));
  } else {
    for (const auto& entry : value.toGenericDict()) entry.setValue(with_device(entry.value(), device, seen));
  }
  return value;
}

}  // namespace

void retarget(const jit::Module& module, c10::Device device) {
  std::unordered_set<const void*> seen;
  with_device(module._ivalue(), device, seen);
  for (jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    jit::GraphFunction& script = jit::toGraphFunction(*function);
    retarget_block(*script.graph()->block(), device);
    script.clear_optimized_graphs();
    script._set_initial_executor_execution_mode(jit::ExecutorExecutionMode::SIMPLE);
  }
}

}  // namespace braid
