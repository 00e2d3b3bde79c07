#include "backend/program/record_again.h"

#include "backend/execute/builtin.h"
#include "backend/record/first_call.h"
#include "backend/target/backing.h"

namespace braid {

void record_again(const Trace& trace, c10::ArrayRef<Trace::Operand> operands, std::vector<c10::Storage> storages) {
  // A temporary must be gone after its last use, or each flush would store it.
  std::vector<int> uses_left(trace.slots.size());
  for (const Trace::Operand& operand : operands) ++uses_left[operand.slot];
  const BackingScope scope;
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    const Trace::Entry& entry = trace.entries[position];
    const Call& call = *entry.call;
    std::vector<at::Tensor> tensors;
    for (const auto& [slot, last_write, offset] : operands.slice(entry.first_operand, call.operands.size())) {
      if (!storages[slot]) storages[slot] = new_lazy_storage(trace.slots[slot].bytes);
      tensors.push_back(tensor_on(storages[slot], call.operands[tensors.size()], offset));
      if (--uses_left[slot] == 0 && !trace.slots[slot].is_live) storages[slot] = {};
    }
    torch::jit::Stack stack;
    Builtin::as_recorded(trace, position)
        .bind_arguments(
            trace, [&](size_t k) { return tensors[k]; }, stack);
    record_boxed(*call.op, stack);
    for (size_t k = 0; k < call.returns.size(); ++k) {
      const Return& value = call.returns[k];
      if (value.kind != Return::Kind::Fresh) continue;
      const size_t slot = entry.first_result + value.index;
      if (trace.slots[slot].is_live) {
        tensor_on(storages[slot], call.results[value.index], 0).copy_(stack[k].toTensor());
      } else if (uses_left[slot] > 0) {
        storages[slot] = stack[k].toTensor().storage();
      }
    }
  }
  flush_this_thread("a program is called");
}

}  // namespace braid
