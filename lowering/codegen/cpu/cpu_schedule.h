#pragma once

#include <iosfwd>
#include <vector>

#include "lowering/codegen/cpu/instruction_set.h"
#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// The most SIMD lanes that any instruction set has, for lanes of four bytes or more. Every such lane count divides it.
constexpr int64_t kMostCpuLanes = 16;

/// Every choice about the loops of one CPU kernel. Each valid schedule computes the same, up to the order of its sums.
///
/// The *lane axis* is the vectorized one, and is cut into tiles. A *sweep* is one pass over the reduced axes. If the
/// lane axis is reduced, a work item is a whole row, and threads may share its tiles. Otherwise a work item is one tile
/// of one row, and each element of the tile has its own accumulator, so that a sweep reads whole cache lines.
struct CpuSchedule {
  /// What a row's last vector does when the row is no multiple of the lanes.
  enum class Tail : uint8_t {
    /// Valid if the length is a multiple of the lanes.
    None,
    /// It overlaps the previous vector and repeats a few points, which is far cheaper than masked accesses. Valid if
    /// the row fills a vector, nothing is updated in place, and no sum or scan runs along the lanes.
    StepsBack,
    /// Every vector computes how many of its lanes are inside the row.
    Partial,
    /// The last vector has its own copy of the loop body, so the others need no such test. Valid if nothing is reduced.
    Peeled,
  };

  /// -1 if the kernel has no axes. With several sweeps it must be a reduced one.
  int lane_axis = -1;
  /// A vector has one lane for each this many bytes of a register: 1, 4 or 8. With less than 8, every value of 64 bits
  /// must be the same in all lanes, and none is stored or reduced along them. For 1, see `computes_in_bytes`.
  int lane_bytes = 4;
  /// A multiple of the lanes.
  int64_t tile = kMostCpuLanes;
  /// Accesses that are adjacent along the innermost outer axis, and go through a transposed patch on the stack. A work
  /// item is then one tile of `patch_rows` rows. Valid if nothing is reduced, and the tail does not step back.
  std::vector<int> patched;
  int64_t patch_rows = 1;
  /// Whole registers are written with non-temporal stores, to memory that the kernel does not load.
  bool streams_stores = false;
  /// The lane axis's length is a parameter even if it is constant, so that one kernel serves tensors of every size.
  bool takes_any_length = false;
  /// Whoever runs it passes no length above a tile's.
  bool has_one_tile = false;
  /// The rows are the inner loop, so that what differs only between columns is loaded once for them all. Valid with one
  /// tile, a peeled tail and one outer axis.
  bool goes_down_columns = false;
  Tail tail = Tail::Partial;
  /// Contiguous accesses are prefetched this many rows ahead, during the sweep that waits least for memory.
  int64_t rows_prefetched = 0;

  /// Threads may each sweep a part of the reduced axes. Valid if the kernel has one sweep, and it reduces in any order.
  bool can_split = false;
  /// For each sweep, how many vectors it takes in one iteration. Where the order of the reduction is free, it combines
  /// them with each other before it updates the accumulator.
  std::vector<int> bundles;
  /// For each sweep, the values that it leaves on the stack for later ones. Needs one reduced axis, and at most
  /// `kept_length` elements in it.
  std::vector<std::vector<int>> kept;
  int64_t kept_length = 0;
  /// Scans along the lanes that run over a whole tile before the rest of the sweep starts on it, so that other work
  /// does not wait on their chain of dependent instructions. Valid with one sweep, and no bundles.
  std::vector<int> scanned_first;
  /// In a reduction of columns, values that are the same in every row, and are computed once for each tile.
  std::vector<int> hoisted;

  int64_t lanes() const { return register_bytes() / lane_bytes; }
};

/// Whether the expression is a reduction that rounds. The interpreter takes its terms in the same order as compiled
/// code, whatever the tail and the bundles are.
bool depends_on_order(const te::Expr& expr);

/// How a kernel's work is divided, whether it is compiled or interpreted. A run does the work items from `begin` up to
/// `end`. With `splits` > 1 it sweeps only part number `split` of the reduced axes and saves its accumulators; a last
/// run with split == splits merges them.
struct CpuWork {
  CpuWork(const te::Kernel& kernel, const CpuSchedule& schedule);

  Sym items, points;
  /// The most parts that the reduced axes can be split into.
  Sym max_splits = 1;
  /// The size of the partial results for one item and one split: for one reduction, and for all of them.
  int64_t accumulator_bytes, partial_bytes = 0;
};

/// No accumulator takes more for each of its lanes.
constexpr int64_t kMostAccumulatorBytesOfALane = 2 * sizeof(double);

/// Assumes: the kernel went through te::order_loops.
CpuSchedule choose_cpu_schedule(const te::Kernel& kernel, const CostModel& costs);

/// One that can run on any part of the last axis, with the lanes along it.
CpuSchedule epilogue_schedule(const te::Kernel& kernel, const CostModel& costs);

std::ostream& operator<<(std::ostream& out, const CpuSchedule& schedule);

}  // namespace braid
