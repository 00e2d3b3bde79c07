#include "backend/trace/call_table.h"

#include <ATen/core/functional.h>

#include <functional>

namespace braid {

const Node* CallTable::intern_node(const Call& call) {
  const std::vector<int64_t> structure = call.structure();
  const uint64_t hash = Node::hash_of(structure);
  for (auto [known, end] = nodes_.equal_range(hash); known != end; ++known) {
    if (known->second->CanBeReused(structure)) return known->second.get();
  }
  return nodes_.emplace(hash, call.make_node())->second.get();
}

const Call* CallTable::add(Call call, c10::IntArrayRef words) {
  constexpr size_t kOperandsPerCall = 8;
  static int64_t next_id = 0;
  size_ += 1 + (call.operands.size() + call.results.size()) / kOperandsPerCall;
  call.id = next_id++;
  call.words = words.vec();
  if (call.is_recordable) {
    call.node = intern_node(call);
    call.dims.clear();
    for (const Layout& layout : call.operands) layout.append_dims(call.dims);
    for (const Layout& layout : call.results) layout.append_dims(call.dims);
    call.dims_hash = Node::hash_of(call.dims);
    call.operand_bytes = c10::fmap(call.operands, std::mem_fn(&Layout::storage_bytes));
  }
  return by_hash_[hash_words(words)] = &calls_.emplace_back(std::move(call));
}

}  // namespace braid
