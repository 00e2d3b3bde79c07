#include "backend/record/recomputation.h"

#include <map>

namespace braid {

Recomputation::Recomputation(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Recipe& recipe,
                             std::shared_ptr<Knowledge> knowledge) {
  knowledge_ = std::move(knowledge);
  trace_.settings = trace.settings;
  std::map<int, int> own_slots;
  const auto own_slot = [&](int slot, bool is_source) {
    const auto [found, is_new] = own_slots.try_emplace(slot, static_cast<int>(trace_.slots.size()));
    if (is_new) {
      claim(buffers[slot], /*writes=*/!is_source);
      trace_.slots.push_back({buffers[slot]->bytes, /*is_input=*/is_source});
    }
    return found->second;
  };
  for (const int position : recipe.positions) {
    const Trace::Entry& original = trace.entries[position];
    const Trace::Entry entry = trace_.begin_entry(*original.call);
    for (const Trace::Operand& operand : trace.operands_of(original))
      trace_.add_operand(own_slot(operand.slot, /*is_source=*/true), operand.offset);
    std::ranges::copy(trace.scalars_of(original), std::back_inserter(trace_.scalars));
    own_slot(original.first_result, /*is_source=*/false);
    trace_.end_entry(entry);
  }
}

std::shared_ptr<GraphPlans> Recomputation::close() {
  mark_live_slots();
  return {knowledge_, &knowledge_->graph_at(*knowledge_->trie().follow(trace_), trace_)};
}

}  // namespace braid
