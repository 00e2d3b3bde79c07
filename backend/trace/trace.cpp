#include "backend/trace/trace.h"

namespace braid {

bool Trace::writes_in_place(int slot) const {
  for (const Entry& entry : entries) {
    for (size_t k = 0; entry.call->writes && k < entry.call->operands.size(); ++k) {
      if (entry.call->is_written[k] && operands_of(entry)[k].slot == slot) return true;
    }
  }
  return false;
}

void Trace::collect_dims(std::vector<int64_t>& dims) const {
  size_t count = slots.size();
  for (const Entry& entry : entries) count += entry.call->dims.size() + operands_of(entry).size();
  dims.resize(count);
  auto next = dims.begin();
  for (const Slot& slot : slots) *next++ = slot.bytes;
  for (const Entry& entry : entries) {
    next = std::ranges::copy(entry.call->dims, next).out;
    for (const Operand& operand : operands_of(entry)) *next++ = operand.offset;
  }
}

void Trace::clear() {
  entries.clear();
  operands.clear();
  scalars.clear();
  generators.clear();
  slots.clear();
}

}  // namespace braid
