#include <algorithm>

#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {

void drop_dead_stores(Procedure& procedure, const CostModel& /*costs*/) {
  std::vector<bool> needed;
  needed.reserve(procedure.buffers.size());
  for (const Buffer& buffer : procedure.buffers) needed.push_back(buffer.is_live);
  std::vector<Step> kept;
  for (auto step = procedure.steps.rbegin(); step != procedure.steps.rend(); ++step) {
    if (auto* kernel = std::get_if<te::Kernel>(&*step)) {
      const auto buffer_of = [&](const te::Store& store) { return kernel->accesses[store.access].buffer; };
      const size_t dropped = std::erase_if(kernel->stores, [&](const te::Store& s) { return !needed[buffer_of(s)]; });
      if (kernel->stores.empty()) continue;
      if (dropped > 0) *kernel = te::normalize(*kernel);
      for (const te::Store& store : kernel->stores) {
        if (procedure.covers(*kernel, store)) needed[buffer_of(store)] = false;
      }
    }
    for (const BufferUse& use : uses_of(*step)) {
      if (!use.writes) needed[use.buffer] = true;
    }
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  procedure.steps = std::move(kept);
}

}  // namespace braid
