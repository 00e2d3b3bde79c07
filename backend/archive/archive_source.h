#pragma once

#include "backend/archive/archive_memory.h"

namespace braid {

/// Writes a recording as a module with the method `_run(inputs: List[Tensor]) -> List[Tensor]`, made of ATen ops that
/// every device has. Throws, naming the op, if there is none for something that it does. Weights that are among `names`
/// keep their names.
ModuleSource source_of(const Recording& recording, const NamedTensors& names);

}  // namespace braid
