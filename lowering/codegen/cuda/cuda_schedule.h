#pragma once

#include <iosfwd>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

constexpr int64_t kWarp = 32;

/// Every choice about the threads of one CUDA kernel. Each valid schedule computes the same, up to the order of its
/// sums.
///
/// A unit is the lanes of one thread. A block is `outer_threads` groups of `inner_threads`; a group sweeps the reduced
/// axes of one outer unit. Whichever of the two runs along the lane axis has the adjacent thread numbers.
struct CudaSchedule {
  struct Lanes {
    /// -1 if the kernel has no axes. With several sweeps it must be a reduced one.
    int axis = -1;
    int64_t count = 1;
    /// 1 if they are adjacent, which needs sizes, strides and offsets that are multiples of `count`. Otherwise kWarp,
    /// so that each access still coalesces.
    int64_t step = 1;
  } lanes;
  /// Powers of two. Without a reduction a group is one thread.
  int64_t outer_threads = 1, inner_threads = 1;

  /// Several blocks may each sweep a part of the reduced axes, of at least `units_per_split` for each thread. Valid if
  /// the kernel has one sweep, and it reduces.
  bool can_split = false;
  int64_t units_per_split = 1;

  /// Valid if the reduced sizes are constant, and the kernel cannot split.
  bool unrolls_whole_sweeps = false;
  /// Of any other sweep, and of the loop that merges the results of splits.
  int sweep_unrolling = 1, merge_unrolling = 1;

  /// Floating sums settle every `additions_per_settling`.
  bool has_long_sums = false;
  int64_t additions_per_settling = 1;

  /// Indices take 64 bits and not 32, which is always valid.
  bool has_wide_indices = true;
};

/// How many units a kernel has, given its lanes.
struct CudaUnits {
  CudaUnits(const te::Kernel& kernel, const CudaSchedule::Lanes& lanes);

  /// Along the lane axis, over all axes that are not reduced, and over all that are.
  Sym along_lanes = 1, outer = 1, inner = 1;
};

inline Sym ceil_div(Sym a, int64_t b) { return (a + (b - 1)) / b; }

/// Expands what the prelude lacks, and cuts a transposition into patches.
/// Assumes: the kernel went through te::order_loops.
te::Kernel prepare_for_cuda(const te::Kernel& kernel, const CostModel& costs);

/// Guards the sizes that its choices rest on. Assumes: the kernel went through prepare_for_cuda.
CudaSchedule choose_cuda_schedule(const te::Kernel& kernel, const CostModel& costs);

std::ostream& operator<<(std::ostream& out, const CudaSchedule& schedule);

}  // namespace braid
