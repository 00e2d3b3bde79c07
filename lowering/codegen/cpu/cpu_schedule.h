#pragma once

#include <iosfwd>
#include <vector>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// No instruction set has more lanes, and every lane count divides it.
constexpr int64_t kMostCpuLanes = 16;

/// Every choice about the loops of one CPU kernel. Each valid schedule computes the same, up to the order of its sums.
///
/// The lane axis is cut into tiles. Outside a reduction over rows, a work item is one tile of one row; inside, it is
/// a whole row, whose tiles are the chunks that can be shared out. When the lanes are not reduced, each lane of a
/// tile has its own accumulator, so that a sweep reads whole cache lines.
struct CpuSchedule {
  /// What a row's last vector does when the row is no multiple of the lanes.
  enum class Tail : uint8_t {
    /// Valid if the length is a multiple of kMostCpuLanes.
    None,
    /// It ends with the row and repeats a few points, which is far cheaper than partial accesses. Valid if the length
    /// is at least kMostCpuLanes, and nothing is updated in place.
    StepsBack,
    /// Every vector asks how many of its lanes are in the row.
    Partial,
    /// It has a copy of the body to itself, which spares the others that question. Valid if nothing is reduced.
    Peeled,
  };

  /// -1 if the kernel has no axes. With several sweeps it must be a reduced one.
  int lane_axis = -1;
  /// A vector has one lane for each this many bytes of a register: 4 or 8.
  int lane_bytes = 4;
  /// A multiple of kMostCpuLanes.
  int64_t tile = kMostCpuLanes;
  /// Work items take one tile down the innermost outer axis before the next tile, so that neighbouring rows share the
  /// cache lines that strided loads bring in. Needs such an axis, and no reduction.
  bool walks_down_tiles = false;
  /// The lane axis's length is a parameter even if it is constant, so that one kernel serves tensors of every size.
  bool takes_any_length = false;
  /// Whoever runs it passes no length above a tile's.
  bool has_one_tile = false;
  Tail tail = Tail::Partial;
  /// Of the loop over a tile's vectors.
  int unrolling = 1;

  /// Threads may each sweep a part of the reduced axes. Valid if the kernel has one sweep, and it reduces.
  bool can_split = false;
  /// Floats are summed in double. Doubles have no wider type to go to, and settle every `additions_per_settling`.
  bool has_long_sums = false;
  int64_t additions_per_settling = 1;
  /// For each sweep, the values that it leaves on the stack for later ones. Needs one reduced axis, of constant size.
  std::vector<std::vector<int>> kept;
};

/// Assumes: the kernel went through te::order_loops.
CpuSchedule choose_cpu_schedule(const te::Kernel& kernel, const CostModel& costs);

/// One that can run on any part of the last axis, with the lanes along it.
CpuSchedule epilogue_schedule(const te::Kernel& kernel, const CostModel& costs);

std::ostream& operator<<(std::ostream& out, const CpuSchedule& schedule);

}  // namespace braid
