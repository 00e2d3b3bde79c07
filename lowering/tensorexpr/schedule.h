#pragma once

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

/// What the loops of a kernel must look like, for any target.
namespace braid::te {

/// Whether the axis is short enough to be unrolled instead of looped over.
inline bool is_tiny(const Axis& axis, const CostModel& costs) {
  return axis.size.is_constant() && axis.size.hint() <= costs.loops.tiny_axis;
}

/// The values that are stored inside the last sweep over the reduced axes, or those stored outside all sweeps.
std::vector<int> stored_values(const Kernel& kernel, bool inside_sweep);

/// The order in which the expressions of a kernel with reductions become available.
struct Passes {
  explicit Passes(const Kernel& kernel);

  /// Whether each expression changes along the reduced axes.
  std::vector<bool> varies;
  /// How many sweeps over the reduced axes must have finished before each expression is known.
  std::vector<int> ready;
  /// The number of sweeps. Stores along the reduced axes happen in the last, after every load of what they replace.
  int count = 0;

  /// The reductions that a sweep accumulates.
  std::vector<int> reductions(const Kernel& kernel, int sweep) const;
  /// The values that a sweep accumulates and stores.
  std::vector<int> roots(const Kernel& kernel, int sweep) const;
  /// The scans that the sweep's roots need. Each sweep starts its scans afresh.
  std::vector<int> scans(const Kernel& kernel, int sweep) const;
};

/// A kernel's axes by their role, once the lane axis is chosen.
struct AxisRoles {
  AxisRoles(const Kernel& kernel, int lane_axis);

  /// The other axes, outermost first.
  std::vector<int> outer, reduced;
  /// The size of the lane axis, or 1 if there is none.
  Sym length = 1;
  /// Whether the lane axis is reduced, so that all lanes work on one result.
  bool in_rows = false;
  /// Whether the kernel reduces along other axes only, so that each lane has a result of its own.
  bool in_columns = false;
};

/// Whether each expression has other values at other indices of the axis. None has if the axis is -1.
std::vector<bool> changes_along(const Kernel& kernel, int axis);

/// The axis along which neighbouring lanes or threads should run, because most bytes are adjacent along it; -1 if
/// there are no axes.
int vector_axis(const Kernel& kernel, const CostModel& costs);

/// The same for a kernel that went through order_loops. Several sweeps need their results in all lanes, so their lanes
/// run along a reduced axis.
int lane_axis_of(const Kernel& kernel, const CostModel& costs);

/// Whether the lanes run along a reduced axis.
bool reduces_rows(const Kernel& kernel, const CostModel& costs);

/// Whether it scans too few lines to keep the threads busy, and has other work that they could have shared.
bool starves_threads(const Kernel& kernel, const CostModel& costs);

/// Whether this store and the next each write every other float or double of one buffer, along the lane axis. They may
/// then be the two parts of complex numbers, which only their addresses in a run can show.
bool may_interleave_with_next(const Kernel& kernel, size_t store, int lane_axis);

/// Unrolls tiny axes where that shares work or frees the vector axis, then sorts the axes: those not reduced first,
/// each kind from the largest stride to the smallest.
Kernel order_loops(Kernel kernel, const CostModel& costs);

}  // namespace braid::te
