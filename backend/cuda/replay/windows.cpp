#include "backend/cuda/replay/windows.h"

namespace braid {

void Windows::find(const Execution& execution) {
  const Trace& trace = execution.trace();
  const Plan& plan = execution.plan();
  earlier_lengths_.resize(starts_.size());
  std::ranges::transform(ends_, starts_, earlier_lengths_.begin(), std::minus());
  starts_.assign(plan.buffers.size(), 0);
  ends_.clear();
  for (const Buffer& buffer : plan.buffers) ends_.push_back(buffer.bytes.in(execution.values()));
  for (int slot = 0; slot < std::ssize(trace.slots); ++slot) {
    // A storage that the plan moves to another buffer is copied whole. The others start empty, and grow below.
    if (trace.slots[slot].is_input && plan.final_buffers[slot] == slot)
      starts_[slot] = std::exchange(ends_[slot], 0) & -kAlignment;
  }
  for (const Trace::Entry& entry : trace.entries) {
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    for (size_t k = 0; k < operands.size(); ++k) {
      const int slot = operands[k].slot;
      const int64_t first = operands[k].offset * static_cast<int64_t>(c10::elementSize(entry.call->operands[k].dtype));
      starts_[slot] = std::min(starts_[slot], first & -kAlignment);
      const int64_t bytes = entry.call->operand_bytes[k];
      ends_[slot] = std::max({ends_[slot], starts_[slot], bytes > 0 ? first + bytes : 0});
    }
  }
}

}  // namespace braid
