#include "backend/record/side_computation.h"

#include <map>
#include <set>

#include "backend/execute/builtin.h"
#include "backend/record/integer_scans.h"
#include "backend/record/watcher.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

/// Together they take well under a millisecond, which a flush in the middle of a step would cost too.
constexpr size_t kMostOps = 32;
constexpr int64_t kMostElements = 1 << 18;

/// The positions of the ops that the place depends on, or nothing if they are not of the kind.
std::optional<std::set<int>> ops_leading_to(const Trace& trace, const Trace::Operand& place) {
  std::set<int> found;
  int64_t elements = 0;
  for (std::vector<int> waiting{place.last_write}; !waiting.empty();) {
    const int position = waiting.back();
    waiting.pop_back();
    if (position == Trace::kBeforeTrace || !found.insert(position).second) continue;
    const Trace::Entry& entry = trace.entries[position];
    const Call& call = *entry.call;
    for (const std::vector<Layout>* layouts : {&call.operands, &call.results}) {
      for (const Layout& layout : *layouts) {
        if (!ValueRange::is_followed(layout.dtype)) return std::nullopt;
        elements += layout.numel();
      }
    }
    for (size_t k = 0; k < call.operands.size(); ++k) {
      const Trace::Operand& operand = trace.operands_of(entry)[k];
      waiting.push_back(operand.last_write);
      // A storage that is written is copied whole.
      if (call.is_written[k]) elements += trace.slots[operand.slot].bytes / int64_t{sizeof(int64_t)};
    }
    if (call.is_random || found.size() > kMostOps || elements > kMostElements) return std::nullopt;
  }
  return found;
}

/// The memory of each slot, as the ops so far have left it.
class SideMemory {
 public:
  SideMemory(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers) : trace_(trace), buffers_(buffers) {}

  /// A slot's own memory is only read, and copied before the first write.
  const c10::Storage& of(int slot, bool is_written) {
    const auto [found, is_new] = slots_.try_emplace(slot);
    auto& [memory, is_own] = found->second;
    if (is_new && buffers_[slot] != nullptr) memory = present_memory(*buffers_[slot]);
    if (is_own || (memory && !is_written)) return memory;
    const Layout raw{c10::kByte, {trace_.slots[slot].bytes}, {1}};
    const at::Tensor copy = tensor_on(target().allocate(raw.numel()), raw, 0);
    memory ? copy.copy_(tensor_on(memory, raw, 0)) : copy.zero_();
    is_own = true;
    return memory = copy.storage();
  }

 private:
  const Trace& trace_;
  c10::ArrayRef<LazyBuffer*> buffers_;
  std::map<int, std::pair<c10::Storage, bool>> slots_;
};

}  // namespace

at::Tensor compute_on_the_side(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Layout& layout,
                               const Trace::Operand& place) {
  const std::optional<std::set<int>> positions = ops_leading_to(trace, place);
  if (!positions) return {};
  const Watcher::Pause unwatched;
  const BackingScope scope;
  SideMemory memory(trace, buffers);
  torch::jit::Stack stack;
  for (const int position : *positions) {
    const Trace::Entry& entry = trace.entries[position];
    const Call& call = *entry.call;
    std::vector<at::Tensor> operands;
    for (const Trace::Operand& operand : trace.operands_of(entry)) {
      const size_t k = operands.size();
      operands.push_back(tensor_on(memory.of(operand.slot, call.is_written[k]), call.operands[k], operand.offset));
    }
    Builtin::as_recorded(trace, position)
        .bind_arguments(
            trace, [&](size_t k) { return operands[k]; }, stack);
    call.op->handle.callBoxed(stack);
    for (size_t k = 0; k < call.returns.size(); ++k) {
      const Return& value = call.returns[k];
      if (value.kind != Return::Kind::Fresh) continue;
      const int slot = entry.first_result + static_cast<int>(value.index);
      tensor_on(memory.of(slot, /*is_written=*/true), call.results[value.index], 0).copy_(stack[k].toTensor());
    }
  }
  return tensor_on(memory.of(place.slot, /*is_written=*/false), layout, place.offset);
}

}  // namespace braid
