#include "lowering/torchscript/graph_builder.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/error_report.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/lazy/ts_backend/ts_node_lowering.h>

#include <unordered_map>
#include <unordered_set>

#include "lowering/options.h"

namespace braid {
namespace {

namespace jit = torch::jit;

c10::Symbol own_symbol(const char* name) { return c10::Symbol::fromQualString(c10::str("braid::", name)); }

const c10::Symbol kStridedRead = own_symbol("strided_read");
const c10::Symbol kScatterWrite = own_symbol("scatter_write");
const c10::Symbol kScalarInput = own_symbol("scalar_input");
const c10::Symbol kExpand = own_symbol("expand");

c10::TypePtr number_type(c10::ScalarType dtype) {
  if (dtype == c10::kBool) return c10::BoolType::get();
  return c10::isFloatingType(dtype) ? c10::TypePtr(c10::FloatType::get()) : c10::IntType::get();
}

}  // namespace

struct GraphBuilder::State {
  struct Call {
    Operation operation;
    bool has_effects = false;
    Values arguments;
  };

  std::shared_ptr<jit::Graph> graph = std::make_shared<jit::Graph>();
  std::shared_ptr<jit::GraphFunction> function = std::make_shared<jit::GraphFunction>("braid", graph, nullptr);
  std::vector<Buffer> buffers;
  Values storages;
  std::unordered_map<Value, Input> constants;
  std::unordered_map<jit::Node*, Call> calls;
  std::unordered_map<jit::Node*, int> writers;
  Call current;

  Value add_constant(Input input, const c10::IValue& shown) {
    // Some IValues (generators, streams) have no TorchScript literal. They reach builtins from the trace.
    std::optional<Value> literal = jit::tryInsertConstant(*graph, shown);
    if (shown.isTensor() && !shown.toTensor().defined())
      literal = graph->insertNode(graph->createAutogradZero())->output();
    Value value = literal ? *literal : graph->insertConstant(c10::IValue());
    constants.emplace(value, std::move(input));
    return value;
  }

  void claim(jit::Node* node, Values arguments) {
    current.arguments = std::move(arguments);
    calls.emplace(node, std::move(current));
  }

  /// LowerTSBuiltin picks an overload from the argument types, and may pick another than the recorded one.
  jit::Node* match(const c10::FunctionSchema& schema, const Values& positional, const Keywords& keywords) const {
    std::vector<jit::NamedValue> named;
    named.reserve(keywords.size());
    for (const auto& [name, value] : keywords) named.emplace_back(name, value);
    try {
      const Values results =
          torch::lazy::LowerTSBuiltin(function, c10::Symbol::fromQualString(schema.name()),
                                      std::vector<jit::NamedValue>(positional.begin(), positional.end()), named);
      if (results.size() != schema.returns().size() || results.empty()) return nullptr;
      jit::Node* node = results[0]->node();
      const c10::FunctionSchema* chosen = node->maybeSchema();
      return chosen != nullptr && chosen->operator_name() == schema.operator_name() ? node : nullptr;
    } catch (const jit::ErrorReport&) {
      return nullptr;
    }
  }

  Input input_of(Value value) const {
    jit::Node* node = value->node();
    if (node->kind() == kStridedRead) return constants.at(node->input(1));
    if (node->kind() == kScalarInput) return constants.at(node->input(0));
    if (node->kind() != jit::prim::ListConstruct) return constants.at(value);
    std::vector<View> views;
    for (Value element : node->inputs()) {
      const Input input = input_of(element);
      views.push_back(std::holds_alternative<View>(input) ? std::get<View>(input) : View());
    }
    return views;
  }

  /// A mutating op's scatter write takes the operand and not a result, so such an op is kept by its position.
  void eliminate_dead_code() {
    std::unordered_set<int> needed_positions;
    for (auto it = graph->nodes().rbegin(); it != graph->nodes().rend(); ++it) {
      jit::Node* node = *it;
      const auto call = calls.find(node);
      const bool kept = call != calls.end() &&
                        (call->second.has_effects || needed_positions.contains(call->second.operation.position));
      if (!kept && !node->hasUses()) {
        if (call != calls.end()) calls.erase(call);
        it.destroyCurrent();
      } else if (node->kind() == kScatterWrite) {
        needed_positions.insert(writers.at(node));
      }
    }
  }

  Operation flatten(jit::Node* node, Call& call) const {
    Operation operation = std::move(call.operation);
    if (operation.name.empty()) return operation;
    for (Value argument : call.arguments) operation.arguments.push_back(input_of(argument));
    for (Value output : node->outputs()) {
      View& destination = operation.results.emplace_back();
      for (const jit::Use& use : output->uses()) {
        if (use.user->kind() == kScatterWrite) destination = std::get<View>(constants.at(use.user->input(2)));
      }
    }
    return operation;
  }
};

GraphBuilder::GraphBuilder(std::vector<Buffer> buffers) : state_(std::make_unique<State>()) {
  Value blank = constant(c10::IValue());
  for (const Buffer& buffer : buffers) state_->storages.push_back(buffer.is_input ? state_->graph->addInput() : blank);
  state_->buffers = std::move(buffers);
}

GraphBuilder::~GraphBuilder() = default;

void GraphBuilder::begin(Operation recorded, bool has_effects) {
  state_->current = {std::move(recorded), has_effects, {}};
}

GraphBuilder::Value& GraphBuilder::storage(int buffer) { return state_->storages[buffer]; }

GraphBuilder::Value GraphBuilder::constant(const c10::IValue& value) { return state_->add_constant(value, value); }

GraphBuilder::Value GraphBuilder::handle(const View& view) {
  return state_->add_constant(view, static_cast<int64_t>(state_->constants.size()));
}

GraphBuilder::Value GraphBuilder::handle(ScalarRef scalar) { return state_->add_constant(scalar, scalar.index); }

GraphBuilder::Value GraphBuilder::list(const Values& tensors, bool optional_elements) {
  const c10::TypePtr element = optional_elements ? c10::TypePtr(c10::OptionalType::ofTensor()) : c10::TensorType::get();
  return state_->graph->insertNode(state_->graph->createList(element, tensors))->output();
}

GraphBuilder::Values GraphBuilder::builtin(const c10::FunctionSchema& schema, const Values& positional,
                                           const Keywords& keywords, bool fusible) {
  Values arguments = positional;
  for (const auto& keyword : keywords) arguments.push_back(keyword.second);
  jit::Node* node = state_->match(schema, positional, keywords);
  if (node == nullptr) {
    node = state_->graph->insertNode(
        state_->graph->create(c10::Symbol::fromQualString(schema.name()), arguments, schema.returns().size()));
  }
  if (fusible) {
    state_->current.operation.name = c10::toString(schema.operator_name()).substr(std::string_view("aten::").size());
    state_->current.operation.schema = &schema;
  }
  state_->claim(node, std::move(arguments));
  return node->outputs().vec();
}

GraphBuilder::Value GraphBuilder::non_native(const char* name, const Values& inputs) {
  jit::Node* node = state_->graph->insertNode(state_->graph->create(own_symbol(name), inputs));
  if (node->kind() == kScatterWrite) state_->writers[node] = state_->current.operation.position;
  if (node->kind() == kScalarInput && !std::get<c10::IValue>(state_->constants.at(inputs[1])).toBool()) {
    node->output()->setType(number_type(std::get<ScalarRef>(state_->constants.at(inputs[0])).dtype));
  }
  if (node->kind() == kExpand) {
    state_->current.operation.name = name;
    state_->claim(node, inputs);
  }
  return node->output();
}

Graph GraphBuilder::finish() {
  for (size_t buffer = 0; buffer < state_->buffers.size(); ++buffer) {
    if (state_->buffers[buffer].is_live) state_->graph->registerOutput(state_->storages[buffer]);
  }
  state_->eliminate_dead_code();
  if (dumping(DumpTopic::Graph)) dump("TorchScript", state_->graph->toString());
  Graph result{std::move(state_->buffers), {}};
  for (jit::Node* node : state_->graph->nodes()) {
    const auto call = state_->calls.find(node);
    if (call != state_->calls.end()) result.operations.push_back(state_->flatten(node, call->second));
  }
  return result;
}

}  // namespace braid
