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
  dims.clear();
  for (const Slot& slot : slots) dims.push_back(slot.bytes);
  for (const Entry& entry : entries) {
    dims.insert(dims.end(), entry.call->dims.begin(), entry.call->dims.end());
    for (const Operand& operand : operands_of(entry)) dims.push_back(operand.offset);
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
