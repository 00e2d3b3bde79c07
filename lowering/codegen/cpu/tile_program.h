#pragma once

#include <vector>

#include "lowering/codegen/cpu/cpu_schedule.h"
#include "lowering/codegen/cpu/vector/tile_loops.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid::tiles {

/// The precompiled loops for the instruction set in use.
const Loops& loops();

/// Instructions that run together on one block, and the accesses whose places they need.
struct Stage {
  std::vector<Instruction> instructions;
  std::vector<int> accesses;
};

/// A kernel as lists of precompiled loops. Each loop computes one expression for a block of points that is small enough
/// for all the values in use to stay in the core's own caches.
struct Program {
  /// Assumes: the kernel went through the cpu codegen's `prepare`.
  Program(const te::Kernel& kernel, const CpuSchedule& schedule);

  te::AxisRoles axes;
  int lane_axis;
  /// The axis along which a block has its rows, or -1.
  int row_axis = -1;
  /// The most points in a block, and the most of them in one row. Both are multiples of kMostCpuLanes.
  int64_t block_points = 0, block_width = 0;
  int64_t scratch_bytes = 0;
  /// How many loops each point goes through, at most.
  int64_t loops_per_point = 0;

  /// `leaves` are the constants, scalars and sizes, whose `number` each run fills in. `uniform` computes what depends
  /// on them alone.
  std::vector<Instruction> leaves;
  Stage uniform;
  /// One stage comes before each sweep, and one after the last. A kernel that reduces nothing has only that one.
  std::vector<Stage> between_sweeps, sweeps;

  struct Accumulators {
    Instruction instruction;
    void (*merge)(const Instruction&, const Block&, const char* saved);
  };
  /// The first sweep's accumulators, which a split reduction saves and merges.
  std::vector<Accumulators> exchanged;
};

}  // namespace braid::tiles
