#pragma once

#include "backend/archive/archive_memory.h"

namespace braid {

/// A `forward` that takes each input as an argument, and returns the one output or a tuple.
std::string plain_forward(const Recording& recording);

/// Saves a recording as a TorchScript archive. `forward` is the source of that method, which calls `self._run` with a
/// list of the inputs for a list of the outputs.
void save_archive(const Recording& recording, const std::string& forward, const NamedTensors& names,
                  const std::string& path);

}  // namespace braid
