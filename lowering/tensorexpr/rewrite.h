#pragma once

#include <functional>
#include <optional>

#include "lowering/tensorexpr/ir.h"

/// Changes to a kernel's axes and expressions that keep what it computes.
namespace braid::te {

/// An empty kernel with the loops and positions of another.
Kernel with_same_axes(const Kernel& kernel);

/// Carries expressions from one kernel into another.
struct Import {
  /// Restates an access over the destination's axes. Unset if the axes are the same.
  std::function<Access(const Access&)> remap = {};
  /// May stand in for an expression whose operands and access are already the destination's.
  std::function<std::optional<int>(const Expr&)> replace = {};

  /// Returns the new number of each expression that the roots need.
  std::vector<int> expressions(Kernel& to, const Kernel& from, c10::ArrayRef<int> roots) const;
  /// Carries all the stores. One that writes where the destination already writes takes its place.
  void stores(Kernel& to, const Kernel& from) const;
};

/// Leaves `inner` iterations in the axis and moves the rest to a new last axis. `inner` must divide its size.
void split_axis(Kernel& kernel, size_t axis, Sym inner);

/// Assumes: no access moves along it.
void erase_axis(Kernel& kernel, size_t axis);

/// The order lists the present number of each axis.
void reorder_axes(Kernel& kernel, c10::ArrayRef<size_t> order);

/// The kernel for `size` indices of one axis, from `start` on.
Kernel slice_axis(Kernel kernel, size_t axis, Sym start, Sym size);

/// The access with one axis fixed at `index`.
Access pin_axis(Access access, size_t axis, int64_t index);

/// Drops what no store needs and axes of one iteration, and merges axes that all accesses walk as one.
Kernel normalize(const Kernel& kernel);

/// Repeats the body for each index of an axis of constant size that is not reduced.
Kernel unroll_axis(const Kernel& kernel, size_t axis);

/// Rewrites the intrinsics that a codegen lacks in terms of simpler ones.
Kernel expand_intrinsics(const Kernel& kernel, c10::ArrayRef<Op> missing);

/// Has each sum of exp(x - max(x)) taken in the same sweep as the maximum, as an online softmax does.
Kernel sum_exponentials_online(const Kernel& kernel);

/// Has floats of these dtypes that are only loaded, selected and stored travel as their bits. A conversion would
/// rewrite the payload of a NaN, and programs keep other data in such tensors.
Kernel move_as_bits(Kernel kernel, c10::ArrayRef<DType> dtypes);

}  // namespace braid::te
