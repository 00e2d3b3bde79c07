#include "lowering/torchscript/graph_passes.h"

namespace braid {
namespace {

/// The op whose write is the latest that a tensor or a storage includes, or null for what a buffer held at the start.
const jit::Node* latest_writer_in(const jit::Value* value) {
  const jit::Node* source = value->node();
  if (is_op(source)) return source;
  if (source->kind() == kinds::kStorage) return nullptr;
  return latest_writer_in(source->kind() == kinds::kStridedRead ? source->input() : source->input(1));
}

std::vector<const jit::Value*> tensors_of(const jit::Node* op, const Operation& operation) {
  std::vector<const jit::Value*> tensors;
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    if (std::holds_alternative<TensorRef>(operation.arguments[i])) tensors.push_back(op->input(i));
    const auto* list = std::get_if<TensorListRef>(&operation.arguments[i]);
    for (size_t k = 0; list != nullptr && k < list->operands.size(); ++k) {
      if (list->operands[k] >= 0) tensors.push_back(op->input(i)->node()->input(k));
    }
  }
  return tensors;
}

}  // namespace

void verify_graph(const ScriptGraph& script, std::string_view after_pass) {
  script.graph->lint();
  std::vector<const jit::Node*> latest_writer(script.buffers.size());
  for (const jit::Node* node : script.graph->nodes()) {
    if (!is_op(node)) continue;
    const Operation operation = read_operation(script, node);
    for (const jit::Value* tensor : tensors_of(node, operation)) {
      TORCH_INTERNAL_ASSERT(latest_writer_in(tensor) == latest_writer.at(buffer_of(tensor)), "after the pass '",
                            after_pass, "', ", operation.recorded_name, " reads %", tensor->debugName(),
                            ", which is not what its buffer holds by then. BRAID_DUMP=graph prints the graph.");
    }
    for (const Operand& operand : operation.operands) {
      if (operand.is_written) latest_writer[operand.view.buffer] = node;
    }
    for (const int64_t buffer : node->is(attributes::kBuffers)) {
      if (buffer >= 0) latest_writer.at(buffer) = node;
    }
  }
}

}  // namespace braid
