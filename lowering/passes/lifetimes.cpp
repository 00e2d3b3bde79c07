#include "lowering/passes/lifetimes.h"

#include <ATen/core/functional.h>

#include <algorithm>

namespace braid {
namespace {

/// Counts a kept buffer as read by the step that completes the next one, so that a failure before then loses nothing.
void hold_until_replaced(const std::vector<Buffer>& buffers, std::vector<std::vector<BufferUse>>& uses) {
  std::map<int, size_t> completed_at;
  for (size_t step = 0; step < uses.size(); ++step) {
    for (const BufferUse& use : uses[step]) {
      if (use.writes && buffers[use.buffer].is_kept && (use.is_piece || !completed_at.contains(use.buffer)))
        completed_at[use.buffer] = step;
    }
  }
  for (int buffer = 0; buffer < std::ssize(buffers); ++buffer) {
    if (!buffers[buffer].is_input && !completed_at.contains(buffer)) continue;
    int next = buffers[buffer].moves_to;
    while (next >= 0 && !completed_at.contains(next)) next = buffers[next].moves_to;  // some are inlined
    if (next >= 0) uses[completed_at.at(next)].push_back({buffer, /*writes=*/false});
  }
}

}  // namespace

std::vector<Lifetime> lifetimes_of(const std::vector<Buffer>& buffers, std::vector<std::vector<BufferUse>> uses,
                                   c10::ArrayRef<Loop> loops) {
  hold_until_replaced(buffers, uses);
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
             c10::function_ref<int64_t(size_t buffer)> bytes_of) {
  std::vector<int64_t> change_before;
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Buffer& buffer = buffers[index];
    const Lifetime& lifetime = lifetimes[index];
    if (!lifetime.is_used() || (buffer.is_input && buffer.is_live)) continue;
    change_before.resize(std::max(change_before.size(), lifetime.last + 2));
    change_before[buffer.is_input ? 0 : lifetime.first] += bytes_of(index);
    if (!buffer.is_live) change_before[lifetime.last + 1] -= bytes_of(index);
  }
  Peak peak;
  int64_t held = 0;
  for (size_t step = 0; step < change_before.size(); ++step) {
    held += change_before[step];
    if (held > peak.bytes) peak = {held, step};
  }
  return peak;
}

Peak peak_of(const Procedure& procedure) {
  return peak_of(procedure.buffers, lifetimes_of(procedure),
                 [&](size_t buffer) { return procedure.buffers[buffer].bytes.hint(); });
}

Peak peak_of(const Graph& graph) {
  Procedure builtins(graph.buffers);
  for (const Operation& operation : graph.operations)
    builtins.steps.emplace_back(CallStep{nullptr, operation.operands, operation.results});
  return peak_of(builtins);
}

}  // namespace braid
