#include "backend/trace.h"

namespace braid {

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
