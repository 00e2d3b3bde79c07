#include "backend/cuda/replay/windows.h"

namespace braid {
namespace {

/// A storage that the plan moves to another buffer is copied whole.
bool has_window(const Trace& trace, const Plan& plan, int slot) {
  return trace.slots[slot].is_input && plan.final_buffers[slot] == slot;
}

template <class Visit>
void visit_operands(const Trace& trace, const Visit& visit) {
  for (const Trace::Entry& entry : trace.entries) {
    const Layout* layout = entry.call->operands.data();
    for (const Trace::Operand& operand : trace.operands_of(entry)) {
      visit(operand.slot, operand.offset * static_cast<int64_t>(c10::elementSize(layout->dtype)), *layout);
      ++layout;
    }
  }
}

}  // namespace

uint64_t Windows::find(const Trace& trace, const Plan& plan) {
  starts_.clear();
  words_.clear();
  for (int slot = 0; slot < std::ssize(trace.slots); ++slot) {
    words_.push_back(trace.slots[slot].bytes);
    starts_.push_back(has_window(trace, plan, slot) ? trace.slots[slot].bytes & -kAlignment : 0);
  }
  visit_operands(trace, [&](int slot, int64_t offset, const Layout& /*layout*/) {
    starts_[slot] = std::min(starts_[slot], offset & -kAlignment);
  });
  visit_operands(trace,
                 [&](int slot, int64_t offset, const Layout& /*layout*/) { words_.push_back(offset - starts_[slot]); });
  for (const Trace::Entry& entry : trace.entries) words_.push_back(static_cast<int64_t>(entry.call->dims_hash));
  return Node::hash_of(words_);
}

std::vector<int64_t> Windows::lengths(const Trace& trace, const Plan& plan) const {
  std::vector<int64_t> result(trace.slots.size());
  for (int slot = 0; slot < std::ssize(result); ++slot)
    result[slot] = has_window(trace, plan, slot) ? 0 : trace.slots[slot].bytes;
  visit_operands(trace, [&](int slot, int64_t offset, const Layout& layout) {
    if (layout.numel() > 0) result[slot] = std::max(result[slot], offset - starts_[slot] + layout.storage_bytes());
  });
  return result;
}

}  // namespace braid
