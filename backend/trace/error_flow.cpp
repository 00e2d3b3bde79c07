#include "backend/trace/error_flow.h"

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

/// The fault that keeps an op from running, if it reads something damaged. One that the user has yet to see comes
/// first.
std::shared_ptr<Fault> fault_in_operands(const Trace& trace, const Trace::Entry& entry,
                                         const std::vector<Damage>& by_slot) {
  const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
  std::shared_ptr<Fault> cause;
  for (size_t k = 0; k < operands.size(); ++k) {
    const Damage& damage = by_slot[operands[k].slot];
    if (!damage.blocks_reads() || (k == 0 && replaces_storage(*entry.call, trace.slots[operands[k].slot].bytes)))
      continue;
    if (cause && !cause->is_delivered()) {
      Fault::join(cause, damage.fault);
    } else {
      cause = damage.fault;
    }
  }
  return cause;
}

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error& known) {
    return known.msg();
  } catch (const std::exception& other) {
    return other.what();
  }
}

/// The user has seen the cause and gone on, so a write that it still prevents is news, and a handler for the first
/// error must not swallow it.
std::shared_ptr<Fault> skipped_update(const Fault& cause) {
  const std::string message =
      c10::str("braid: an update was skipped, because it needed a tensor that could not be computed: ",
               message_of(cause.error()));
  return std::make_shared<Fault>(std::make_exception_ptr(std::runtime_error(message)));
}

}  // namespace

ErrorFlow::ErrorFlow(const Trace& trace, std::vector<Damage> earlier, const Failures& failures,
                     const std::vector<bool>& is_skippable)
    : by_slot(std::move(earlier)) {
  by_slot.resize(trace.slots.size());
  std::shared_ptr<Fault> skipped;  // one error tells of all the trace's updates
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    const Trace::Entry& entry = trace.entries[position];
    std::shared_ptr<Fault> cause = fault_in_operands(trace, entry, by_slot);
    if (!cause && failures.contains(position)) cause = failures.at(position);
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    for (size_t k = 0; k < operands.size(); ++k) {
      if (!entry.call->is_written[k]) continue;
      Damage& damage = by_slot[operands[k].slot];
      const bool keeps_value = cause && is_skippable[position] && !damage.is_lost();
      const bool is_news = keeps_value && cause->is_delivered();
      if (is_news && !skipped) skipped = skipped_update(*cause);
      damage = {is_news ? skipped : cause, keeps_value};
    }
    for (size_t k = 0; k < entry.call->results.size(); ++k) by_slot[entry.first_result + k] = {cause};
    is_lost.push_back(cause != nullptr);
  }
}

}  // namespace braid
