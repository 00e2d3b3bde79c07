#include <algorithm>

#include "lowering/passes/passes.h"

namespace braid {
namespace {

/// Whether the op is a ReLU of a whole dense buffer that keeps each element in its place.
bool is_whole_relu(const Operation& operation, const Graph& graph) {
  if (operation.name != "relu") return false;
  const View& input = std::get<View>(operation.arguments[0]);
  return !input.has_math_bits && input.covers(graph.buffers[input.buffer].bytes) &&
         std::ranges::equal(input.strides, operation.results[0].strides, [](Sym a, Sym b) { return same(a, b); });
}

}  // namespace

void attach_epilogues(Graph& graph) {
  std::vector<std::vector<Operation*>> users(graph.buffers.size());
  for (Operation& operation : graph.operations) {
    for (const int buffer : operation.operand_buffers) users[buffer].push_back(&operation);
  }
  std::vector<bool> is_absorbed(graph.operations.size());
  for (Operation& product : graph.operations) {
    if (product.recorded_name != "addmm" || !c10::isFloatingType(product.results[0].dtype)) continue;
    const int sum = product.result_buffers[0];
    if (users[sum].empty() || !is_whole_relu(*users[sum][0], graph)) continue;
    const Operation& relu = *users[sum][0];
    const bool is_in_place = relu.operand_written[0];
    const bool is_sum_needed = !is_in_place && (users[sum].size() > 1 || graph.buffers[sum].is_live);
    if (is_sum_needed || std::get<View>(relu.arguments[0]).dtype != product.results[0].dtype) continue;
    product.applies_relu = true;
    product.result_buffers[0] = product.results[0].buffer = relu.results[0].buffer;
    product.absorbed.push_back(relu.position);
    product.absorbed.insert(product.absorbed.end(), relu.absorbed.begin(), relu.absorbed.end());
    is_absorbed[&relu - graph.operations.data()] = true;
  }
  std::erase_if(graph.operations,
                [&](const Operation& operation) -> bool { return is_absorbed[&operation - graph.operations.data()]; });
}

}  // namespace braid
