#include "lowering/torchscript/graph_builder.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/lazy/ts_backend/ts_node_lowering.h>

#include "lowering/options.h"
#include "lowering/torchscript/graph_passes.h"

namespace braid {
namespace {

/// Such a node serves one argument, and so can take that argument's very type.
bool is_single_argument(const jit::Node* node) {
  return node->kind() == jit::prim::Constant || node->kind() == kinds::kScalarInput ||
         node->kind() == kinds::kGeneratorInput || node->kind() == kinds::kAttributeInput;
}

}  // namespace

GraphBuilder::GraphBuilder(std::vector<Buffer> buffers) : script_(std::make_unique<ScriptGraph>()) {
  script_->buffers = std::move(buffers);
}

GraphBuilder::~GraphBuilder() = default;

// TorchScript's literals would turn a bool that stands for a Scalar into an integer.
GraphBuilder::Value GraphBuilder::constant(const c10::IValue& value) {
  jit::Graph& graph = *script_->graph;
  return graph.insertNode(graph.create(jit::prim::Constant))->ival_(jit::attr::value, value)->output();
}

GraphBuilder::Value GraphBuilder::missing_tensor() { return constant(at::Tensor()); }

GraphBuilder::Value GraphBuilder::list(const Values& tensors, bool has_optional_elements) {
  c10::TypePtr element = c10::TensorType::get();
  if (has_optional_elements) element = c10::OptionalType::ofTensor();
  return script_->graph->insertNode(script_->graph->createList(element, tensors))->output();
}

GraphBuilder::Value GraphBuilder::non_native(const char* name, const Values& inputs,
                                             std::initializer_list<std::pair<const char*, c10::IValue>> attributes) {
  jit::Node* node = script_->graph->insertNode(script_->graph->create(kinds::named(name), inputs));
  for (const auto& [attribute, value] : attributes) {
    if (value.isInt()) {
      node->i_(attributes::named(attribute), value.toInt());
    } else {
      node->is_(attributes::named(attribute), value.toIntVector());
    }
  }
  return node->output();
}

// LowerTSBuiltin takes a name and picks the overload itself. Arguments with the names and the types of the schema leave
// it no other choice, and nothing to convert.
GraphBuilder::Values GraphBuilder::builtin(const c10::FunctionSchema& schema, const Values& arguments) {
  std::vector<jit::NamedValue> named;
  named.reserve(arguments.size());
  for (const c10::Argument& formal : schema.arguments()) {
    Value argument = arguments.at(named.size());
    if (is_single_argument(argument->node())) argument->setType(formal.type());
    named.emplace_back(formal.name(), argument);
  }
  const auto function = std::make_shared<jit::GraphFunction>("braid", script_->graph, nullptr);
  Values results = torch::lazy::LowerTSBuiltin(function, c10::Symbol::fromQualString(schema.name()), {}, named);
  const jit::Node* node = results.at(0)->node();
  TORCH_INTERNAL_ASSERT(node->maybeSchema() != nullptr && node->schema().operator_name() == schema.operator_name() &&
                            std::ranges::equal(node->inputs(), arguments),
                        "TorchScript lowered ", schema, " to ", *node);
  return results;
}

GraphBuilder::Values GraphBuilder::opaque(const c10::FunctionSchema& schema, const Values& arguments) {
  jit::Graph& graph = *script_->graph;
  const size_t results = std::max<size_t>(schema.returns().size(), 1);
  return graph.insertNode(graph.create(kinds::kOpaque, arguments, results))->outputs().vec();
}

void GraphBuilder::describe(Value result, const Facts& facts) {
  using namespace attributes;
  jit::Node* op = result->node();
  std::vector<int64_t> buffers;
  std::vector<std::vector<int64_t>> views;
  for (const View& view : facts.results) {
    buffers.push_back(view.buffer);
    views.push_back(view.encode());
  }
  buffers.resize(op->outputs().size(), -1);
  op->i_(kPosition, facts.position)->s_(kRecorded, facts.recorded_name);
  op->i_(kPromoted, static_cast<int64_t>(facts.promoted));
  op->i_(kInPlace, facts.is_in_place ? 1 : 0)->i_(kRandom, facts.is_random ? 1 : 0);
  op->is_(kWritten, facts.written)->is_(kAbsorbed, {});
  op->is_(kBuffers, std::move(buffers))->ival_(kViews, std::move(views));
}

void GraphBuilder::add_output(Value storage) { script_->graph->registerOutput(storage); }

Graph GraphBuilder::finish(c10::ArrayRef<Pattern> patterns, const CostModel& costs) {
  ScriptGraph& script = *script_;
  const auto clean_up_after = [&](const char* pass) {
    drop_dead_nodes(script);
    if (options().verify) verify_graph(script, pass);
  };
  clean_up_after("lower");
  merge_duplicates(script, costs);
  clean_up_after("merge duplicates");
  apply_patterns(script, patterns);
  clean_up_after("apply patterns");
  if (dumping(DumpTopic::Graph)) dump("TorchScript", script.graph->toString());
  std::vector<Operation> operations;
  for (const jit::Node* node : script.graph->nodes()) {
    if (is_op(node)) operations.push_back(read_operation(script, node));
  }
  return {std::move(script.buffers), std::move(operations)};
}

}  // namespace braid
