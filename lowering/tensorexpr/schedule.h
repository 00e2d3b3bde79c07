#pragma once

#include "lowering/tensorexpr/ir.h"

/// What the loops of a kernel must look like, for any target.
namespace braid::te {

/// Axes up to this size are unrolled instead of looped over.
constexpr int64_t kTinyAxis = 4;

inline bool is_tiny(const Axis& axis) { return axis.size.is_constant() && axis.size.hint() <= kTinyAxis; }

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
};

/// Whether each expression has other values at other indices of the axis. None has if the axis is -1.
std::vector<bool> changes_along(const Kernel& kernel, int axis);

/// The axis along which neighbouring lanes or threads should run, because most bytes are adjacent along it; -1 if
/// there are no axes.
int vector_axis(const Kernel& kernel);

/// The same for a kernel that went through order_loops. Several sweeps need their results in all lanes, so their lanes
/// run along a reduced axis.
int lane_axis_of(const Kernel& kernel);

/// Whether the lanes run along a reduced axis.
bool reduces_rows(const Kernel& kernel);

/// Unrolls tiny axes where that shares work or frees the vector axis, then sorts the axes: those not reduced first,
/// each kind from the largest stride to the smallest.
Kernel order_loops(Kernel kernel);

}  // namespace braid::te
