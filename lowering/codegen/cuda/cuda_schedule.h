#pragma once

#include <iosfwd>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

constexpr int64_t kWarp = 32;

/// Every choice about the threads of one CUDA kernel. Each valid schedule computes the same, up to the order of its
/// sums.
///
/// A thread takes several elements at once, its *lanes*, which together make a *unit*. A block is `outer_threads`
/// groups of `inner_threads`, and each group sweeps the reduced axes of one outer unit. Consecutive thread numbers run
/// along the lane axis: within a group if that axis is reduced, and otherwise across the groups.
struct CudaSchedule {
  struct Lanes {
    /// -1 if the kernel has no axes. With several sweeps it must be a reduced one.
    int axis = -1;
    int64_t count = 1;
    /// The distance between a thread's lanes. A step of 1 needs sizes, strides and offsets that are multiples of
    /// `count`, or peeling. Otherwise `step` neighbouring threads interleave their lanes, so that each access still
    /// coalesces.
    int64_t step = 1;
    /// If it is not -1, the first unit of each row ends where this access becomes aligned. Only that unit and the last
    /// move their lanes one by one, and so do the `unaligned` accesses in all units.
    int peeled_for = -1;
    std::vector<int> unaligned = {};
  } lanes;
  /// In a kernel that transposes, neighbouring threads cover a tile of `rows` indices of `axis` by `units` units, so
  /// that all accesses use whole memory sectors. Valid only without a reduction.
  struct Patch {
    int axis = -1;
    int64_t rows = 1, units = 1;
  } patch;
  /// Powers of two. Without a reduction a group is one thread. A scan has up to a warp on each row, with adjacent
  /// lanes that are not peeled, or one thread on each column. It is neither split nor unrolled whole.
  /// A band has one block, whose groups must divide its rows. Its sweeps are unrolled whole, and not peeled.
  int64_t outer_threads = 1, inner_threads = 1;

  /// Several blocks may each sweep a part of the reduced axes, of at least `units_per_split` for each thread. Valid if
  /// the kernel has one sweep, which reduces, and no band and no ReduceExpSum.
  bool can_split = false;
  int64_t units_per_split = 1;

  /// Valid if the reduced sizes are constant, and the kernel cannot split.
  bool unrolls_whole_sweeps = false;
  /// The unroll factors of a sweep that is not unrolled whole, and of the loop that merges the results of splits.
  int sweep_unrolling = 1, merge_unrolling = 1;

  /// To limit rounding error, floating sums *settle*: they move their partial sum into a separate total after every
  /// `additions_per_settling` additions. Valid unless sweeps are unrolled whole.
  bool has_long_sums = false;
  int64_t additions_per_settling = 1;

  /// Indices take 64 bits and not 32, which is always valid.
  bool has_wide_indices = true;
};

/// How many units a kernel has, given its lanes and patches.
struct CudaUnits {
  CudaUnits(const te::Kernel& kernel, const CudaSchedule& schedule);

  /// Along the lane axis and the patches' axis, over all axes that are not reduced, and over all that are.
  Sym along_lanes = 1, along_patches = 1, outer = 1, inner = 1;
};

inline Sym ceil_div(Sym a, int64_t b) { return (a + (b - 1)) / b; }

/// Expands what the prelude lacks. Assumes: the kernel went through te::order_loops.
te::Kernel prepare_for_cuda(te::Kernel kernel);

/// Guards the sizes that its choices rest on. Assumes: the kernel went through prepare_for_cuda.
CudaSchedule choose_cuda_schedule(const te::Kernel& kernel, const CostModel& costs);

std::ostream& operator<<(std::ostream& out, const CudaSchedule& schedule);

}  // namespace braid
