#include <algorithm>

#include "lowering/torchscript/graph_passes.h"

namespace braid {
namespace {

bool same_value(const jit::Value* a, const jit::Value* b);

bool same_inputs(const jit::Node* a, const jit::Node* b) {
  return std::ranges::equal(a->inputs(), b->inputs(), same_value);
}

/// Whatever is bound at each run has a node of its own for each use, so two of those are never known to be equal.
bool same_value(const jit::Value* a, const jit::Value* b) {
  if (a == b) return true;
  const jit::Node* first = a->node();
  const jit::Node* second = b->node();
  if (first->kind() != second->kind()) return false;
  if (first->kind() == jit::prim::ListConstruct) return same_inputs(first, second);
  if (first->kind() == kinds::kStridedRead)
    return first->is(attributes::kView) == second->is(attributes::kView) && same_inputs(first, second);
  // By their text, which tells 0.0 from -0.0 and 1 from 1.0.
  return first->kind() == jit::prim::Constant &&
         c10::str(first->ival(jit::attr::value)) == c10::str(second->ival(jit::attr::value));
}

bool same_work(const jit::Node* a, const jit::Node* b) {
  return a->s(attributes::kRecorded) == b->s(attributes::kRecorded) && same_inputs(a, b) &&
         a->ival(attributes::kViews) == b->ival(attributes::kViews);
}

/// By buffer, whether some op writes to it in place.
std::vector<bool> overwritten_buffers(const ScriptGraph& script) {
  std::vector<bool> is_overwritten(script.buffers.size());
  for (const jit::Node* node : script.graph->nodes()) {
    if (!is_op(node) || node->is(attributes::kWritten).empty()) continue;
    for (const Operand& operand : read_operation(script, node).operands) {
      if (operand.is_written) is_overwritten[operand.view.buffer] = true;
    }
  }
  return is_overwritten;
}

template <class Test>
bool has_result_in(const jit::Node* op, const Test& test_buffer) {
  return std::ranges::any_of(op->is(attributes::kBuffers),
                             [&](int64_t buffer) -> bool { return buffer >= 0 && test_buffer(buffer); });
}

}  // namespace

void merge_duplicates(ScriptGraph& script, const CostModel& costs) {
  const std::vector<bool> is_overwritten = overwritten_buffers(script);
  // The ops so far that only compute, and whose results keep their values, each after its position.
  std::vector<std::pair<int64_t, jit::Node*>> candidates;
  for (jit::Node* node : script.graph->nodes()) {
    if (!node->kind().is_aten() || node->i(attributes::kRandom) != 0 || !node->is(attributes::kWritten).empty() ||
        has_result_in(node, [&](int64_t buffer) -> bool { return is_overwritten[buffer]; })) {
      continue;
    }
    const bool is_held = has_result_in(node, [&](int64_t buffer) { return script.buffers[buffer].is_live; });
    const int64_t oldest = node->i(attributes::kPosition) - costs.duplicates.most_distance;
    jit::Node* twin = nullptr;
    for (auto earlier = candidates.rbegin(); !is_held && twin == nullptr && earlier != candidates.rend(); ++earlier) {
      if (earlier->first <= oldest) break;
      if (same_work(earlier->second, node)) twin = earlier->second;
    }
    if (twin == nullptr) {
      candidates.emplace_back(node->i(attributes::kPosition), node);
    } else {
      absorb(twin, node);
      node->replaceAllUsesWith(twin);
    }
  }
}

}  // namespace braid
