#include "backend/error_flow.h"

namespace braid {
namespace {

/// Whether the call fills its first operand's whole storage without reading it.
bool replaces_storage(const Call& call, int64_t storage_bytes) {
  const std::string& name = call.op->schema().name();
  if (name != "aten::copy_" && name != "aten::fill_" && name != "aten::zero_") return false;
  const Layout& layout = call.operands[0];
  return layout.numel() * static_cast<int64_t>(c10::elementSize(layout.dtype)) == storage_bytes &&
         layout.storage_bytes() == storage_bytes;
}

}  // namespace

ErrorFlow::ErrorFlow(const Trace& trace, std::vector<std::exception_ptr> errors, const Failures& failures)
    : by_slot(std::move(errors)) {
  by_slot.resize(trace.slots.size());
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    const Trace::Entry& entry = trace.entries[position];
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    std::exception_ptr error;
    for (size_t k = 0; k < operands.size() && !error; ++k) {
      const int slot = operands[k].slot;
      if (k > 0 || !replaces_storage(*entry.call, trace.slots[slot].bytes)) error = by_slot[slot];
    }
    if (!error && failures.contains(position)) error = failures.at(position);
    for (size_t k = 0; k < operands.size(); ++k) {
      if (entry.call->is_written[k]) by_slot[operands[k].slot] = error;
    }
    for (size_t k = 0; k < entry.call->results.size(); ++k) by_slot[entry.first_result + k] = error;
    is_lost.push_back(error != nullptr);
  }
}

}  // namespace braid
