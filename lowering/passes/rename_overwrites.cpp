#include "lowering/passes/passes.h"

namespace braid {

void rename_overwrites(Program& program, Target /*target*/) {
  Renaming renaming(program);
  std::vector<bool> written(program.buffers.size());
  for (Step& step : program.steps) {
    renaming.apply(step);
    if (auto* stage = std::get_if<te::Kernel>(&step)) {
      te::Access destination = stage->accesses[stage->stores[0].access];
      if (written[destination.buffer] && !program.buffers[destination.buffer].is_input &&
          program.covers(*stage, stage->stores[0])) {
        destination.buffer = renaming.relocate(destination.buffer);
        redirect_store(*stage, destination);
        written.resize(program.buffers.size());
      }
    }
    for (const BufferUse& use : uses_of(step)) written[use.buffer] = true;
  }
  renaming.finish();
}

}  // namespace braid
