#include "lowering/passes/graph_uses.h"

namespace braid {

OperationsByBuffer::OperationsByBuffer(const Graph& graph)
    : readers(graph.buffers.size()), writers(graph.buffers.size()) {
  for (const Operation& operation : graph.operations) {
    for (const Operand& operand : operation.operands)
      (operand.is_written ? writers : readers)[operand.view.buffer].push_back(&operation);
    for (const View& result : operation.results) {
      if (result.buffer >= 0) writers[result.buffer].push_back(&operation);
    }
  }
}

bool fills_in_order(const View& view, const Graph& graph) {
  if (view.buffer < 0 || view.empty() || view.has_math_bits() || !same(view.offset, 0)) return false;
  Sym stride = 1;
  for (int64_t d = view.dim(); d-- > 0; stride = stride * view.sizes[d]) {
    if (!view.sizes[d].is(1) && !same(view.strides[d], stride)) return false;
  }
  return same(stride * static_cast<int64_t>(c10::elementSize(view.dtype)), graph.buffers[view.buffer].bytes);
}

}  // namespace braid
