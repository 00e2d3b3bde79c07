#pragma once

#include "lowering/passes/procedure.h"

namespace braid {

/// Consecutive kernels that were too large to merge, but have one loop of the same length, and need of each other only
/// what was stored at the same index. The iterations of a time loop with a pointwise body are like that.
struct TileRun {
  size_t begin, end;
  Sym length;
  /// The buffers that nothing else uses, each with a scratch tile that it has to itself while it is needed.
  std::map<int, size_t> scratch_tiles = {};
};

/// The TileRuns in which some buffer can be a scratch tile, in order. None crosses the start or end of a loop.
std::vector<TileRun> find_tile_runs(const Procedure& procedure);

}  // namespace braid
