#include "lowering/passes/passes.h"

namespace braid {

void rename_overwrites(Procedure& procedure, const CostModel& /*costs*/) {
  Renaming renaming(procedure);
  std::vector<bool> written(procedure.buffers.size());
  for (Step& step : procedure.steps) {
    renaming.apply(step);
    if (auto* stage = std::get_if<te::Kernel>(&step)) {
      te::Access destination = stage->accesses[stage->stores[0].access];
      if (written[destination.buffer] && !procedure.buffers[destination.buffer].is_input &&
          procedure.covers(*stage, stage->stores[0])) {
        destination.buffer = renaming.relocate(destination.buffer);
        redirect_store(*stage, destination);
        written.resize(procedure.buffers.size());
      }
    }
    for (const BufferUse& use : uses_of(step)) written[use.buffer] = true;
  }
  renaming.finish();
}

}  // namespace braid
