#include "backend/cpu/calls/key_value_caches.h"

#include <map>
#include <set>

#include "backend/execute/growing_caches.h"
#include "backend/execute/typed_call.h"
#include "lowering/passes/graph_uses.h"

namespace braid {
namespace {

bool is_attention(const Operation& operation) { return implemented_as<calls::Attention>(operation).has_value(); }

/// If `repeated` is a copy of a (batch, heads, positions, width) tensor with each head several times in a row, returns
/// that tensor.
std::optional<View> before_repeating(const View& repeated, const Graph& graph, const OperationsByBuffer& users) {
  enum Dim : uint8_t { kBatch, kHeads, kRepeats, kPositions, kWidth, kDims };
  const std::vector<const Operation*>& writers = users.writers[repeated.buffer];
  if (writers.size() != 1 || writers[0]->name != "clone") return std::nullopt;
  View source = writers[0]->operands[0].view;
  if (source.dim() != kDims || !source.strides[kRepeats].is(0) || !source.strides[kWidth].is(1) ||
      source.dtype != repeated.dtype || source.has_math_bits())
    return std::nullopt;
  const std::vector<const Operation*>& changes = users.writers[source.buffer];
  if (!changes.empty() && changes.back() > writers[0]) return std::nullopt;
  const Syms sizes{source.sizes[kBatch], source.sizes[kHeads] * source.sizes[kRepeats], source.sizes[kPositions],
                   source.sizes[kWidth]};
  if (!std::ranges::equal(sizes, repeated.sizes, [](Sym a, Sym b) { return same(a, b); }) ||
      !fills_in_order(repeated, graph) || !fills_in_order(writers[0]->results[0], graph))
    return std::nullopt;
  source.sizes.erase(source.sizes.begin() + kRepeats);
  source.strides.erase(source.strides.begin() + kRepeats);
  return source;
}

}  // namespace

void share_repeated_heads(Graph& graph, const CostModel& /*costs*/) {
  if (std::ranges::none_of(graph.operations, is_attention)) return;
  const OperationsByBuffer users(graph);
  std::map<int, size_t> reads_spared;
  for (Operation& operation : graph.operations) {
    const std::optional<calls::Attention> attention = implemented_as<calls::Attention>(operation);
    if (!attention) continue;
    View &key = calls::view_in(operation.operands, attention->key),
         &value = calls::view_in(operation.operands, attention->value);
    const std::optional<View> keys = before_repeating(key, graph, users),
                              values = before_repeating(value, graph, users);
    if (!keys || !values || !same(keys->sizes[1], values->sizes[1])) continue;
    ++reads_spared[key.buffer];
    ++reads_spared[value.buffer];
    key = *keys;
    value = *values;
  }
  std::set<int> dead_positions;
  for (const auto& [buffer, reads] : reads_spared) {
    if (reads == users.readers[buffer].size() && !graph.buffers[buffer].is_live)
      dead_positions.insert(users.writers[buffer][0]->position);
  }
  std::erase_if(graph.operations,
                [&](const Operation& operation) { return dead_positions.contains(operation.position); });
}

void grow_caches_in_place(Graph& graph, const CostModel& costs) { append_in_place(graph, is_attention, costs); }

}  // namespace braid
