#include "lowering/passes/lifetimes.h"

#include <ATen/core/functional.h>

#include <algorithm>

namespace braid {

std::vector<Lifetime> lifetimes_of(const std::vector<Buffer>& buffers, const std::vector<std::vector<BufferUse>>& uses,
                                   c10::ArrayRef<Loop> loops) {
  std::vector<Lifetime> lifetimes(buffers.size());
  for (size_t step = 0; step < uses.size(); ++step) {
    for (const BufferUse& use : uses[step]) lifetimes[use.buffer] = {std::min(lifetimes[use.buffer].first, step), step};
  }
  for (size_t index = 0; index < loops.size(); ++index) {
    const Loop& loop = loops[index];
    for (size_t step = loop.begin; step < loop.end; ++step) {
      for (const BufferUse& use : uses[step]) {
        Lifetime& lifetime = lifetimes[use.buffer];
        if (buffers[use.buffer].is_block && loop.contains(lifetime.first) && loop.contains(lifetime.last)) continue;
        if (lifetime.last < loop.end) lifetime = {lifetime.first, loop.end - 1, index};
        lifetime.first = std::min(lifetime.first, loop.begin);
      }
    }
  }
  return lifetimes;
}

std::vector<Lifetime> lifetimes_of(const Procedure& procedure) {
  return lifetimes_of(procedure.buffers, c10::fmap(procedure.steps, uses_of), procedure.loops);
}

Peak peak_of(const std::vector<Buffer>& buffers, const std::vector<Lifetime>& lifetimes,
             c10::function_ref<int64_t(Sym)> value_of) {
  std::map<size_t, int64_t> change_before;
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Buffer& buffer = buffers[index];
    if (!lifetimes[index].is_used() || (buffer.is_input && buffer.is_live)) continue;
    change_before[buffer.is_input ? 0 : lifetimes[index].first] += value_of(buffer.bytes);
    if (!buffer.is_live) change_before[lifetimes[index].last + 1] -= value_of(buffer.bytes);
  }
  Peak peak;
  int64_t held = 0;
  for (const auto& [step, change] : change_before) {
    held += change;
    if (held > peak.bytes) peak = {held, step};
  }
  return peak;
}

Peak peak_of(const Procedure& procedure) {
  return peak_of(procedure.buffers, lifetimes_of(procedure), std::mem_fn(&Sym::hint));
}

Peak peak_of(const Graph& graph) {
  Procedure builtins(graph.buffers);
  for (const Operation& operation : graph.operations)
    builtins.steps.emplace_back(CallStep{nullptr, operation.operands, operation.results});
  return peak_of(builtins);
}

}  // namespace braid
