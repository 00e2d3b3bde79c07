#include <algorithm>
#include <numeric>

#include "lowering/passes/passes.h"

namespace braid {
namespace {

/// A result is not kept for longer than this many ops, which leaves activation checkpointing its savings.
constexpr int kMaxDuplicateDistance = 48;

bool same_view(const View& a, const View& b) {
  const auto all_same = [](const Syms& x, const Syms& y) {
    return std::ranges::equal(x, y, [](const Sym& p, const Sym& q) { return p.is(1) == q.is(1) && same(p, q); });
  };
  return a.buffer == b.buffer && a.dtype == b.dtype && !a.has_math_bits && !b.has_math_bits &&
         same(a.offset, b.offset) && all_same(a.sizes, b.sizes) && all_same(a.strides, b.strides);
}

/// Scalars are bound at each run, so two are never known to be equal.
bool same_input(const Input& a, const Input& b) {
  if (a.index() != b.index() || std::holds_alternative<ScalarRef>(a)) return false;
  if (const auto* view = std::get_if<View>(&a)) return same_view(*view, std::get<View>(b));
  if (const auto* list = std::get_if<std::vector<View>>(&a))
    return std::ranges::equal(*list, std::get<std::vector<View>>(b), same_view);
  // By their text, which tells 0.0 from -0.0 and 1 from 1.0.
  return c10::str(std::get<c10::IValue>(a)) == c10::str(std::get<c10::IValue>(b));
}

bool same_work(const Operation& a, const Operation& b) {
  const auto same_result = [](View first, const View& second) {
    if (first.buffer < 0 || second.buffer < 0) return first.buffer == second.buffer;
    first.buffer = second.buffer;
    return same_view(first, second);
  };
  return a.operand_buffers == b.operand_buffers && a.recorded_name == b.recorded_name &&
         a.result_buffers.size() == b.result_buffers.size() &&
         std::ranges::equal(a.arguments, b.arguments, same_input) &&
         std::ranges::equal(a.results, b.results, same_result);
}

void rename_operands(Operation& operation, const std::vector<int>& names) {
  for (int& buffer : operation.operand_buffers) buffer = names[buffer];
  for (Input& input : operation.arguments) {
    if (auto* view = std::get_if<View>(&input)) view->buffer = names[view->buffer];
    auto* list = std::get_if<std::vector<View>>(&input);
    for (size_t k = 0; list != nullptr && k < list->size(); ++k) {
      if ((*list)[k].buffer >= 0) (*list)[k].buffer = names[(*list)[k].buffer];
    }
  }
}

}  // namespace

void merge_duplicates(Graph& graph) {
  std::vector<bool> is_ever_overwritten(graph.buffers.size());
  for (const Operation& operation : graph.operations) {
    for (size_t k = 0; k < operation.operand_buffers.size(); ++k) {
      if (operation.operand_written[k]) is_ever_overwritten[operation.operand_buffers[k]] = true;
    }
  }
  const auto is_pure = [&](const Operation& operation) {
    return operation.can_merge && std::ranges::count(operation.operand_written, true) == 0 &&
           std::ranges::none_of(operation.result_buffers, [&](int b) -> bool { return is_ever_overwritten[b]; });
  };
  std::vector<int> names(graph.buffers.size());
  std::iota(names.begin(), names.end(), 0);
  std::vector<int> last_write(graph.buffers.size(), -1);
  std::vector<Operation> kept;
  for (Operation& operation : graph.operations) {
    rename_operands(operation, names);
    int oldest = operation.position - kMaxDuplicateDistance;
    for (size_t k = 0; k < operation.operand_buffers.size(); ++k) {
      oldest = std::max(oldest, last_write[operation.operand_buffers[k]]);
      if (operation.operand_written[k]) last_write[operation.operand_buffers[k]] = operation.position;
    }
    const bool may_go = is_pure(operation) &&
                        std::ranges::none_of(operation.result_buffers, [&](int b) { return graph.buffers[b].is_live; });
    Operation* twin = nullptr;
    for (auto it = kept.rbegin(); may_go && twin == nullptr && it != kept.rend() && it->position > oldest; ++it) {
      if (same_work(*it, operation) && is_pure(*it)) twin = &*it;
    }
    if (twin == nullptr) {
      kept.push_back(std::move(operation));
      continue;
    }
    twin->absorbed.push_back(operation.position);
    for (size_t k = 0; k < operation.result_buffers.size(); ++k)
      names[operation.result_buffers[k]] = twin->result_buffers[k];
  }
  graph.operations = std::move(kept);
}

}  // namespace braid
