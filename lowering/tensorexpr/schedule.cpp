#include "lowering/tensorexpr/schedule.h"

#include <algorithm>
#include <numeric>

#include "lowering/tensorexpr/rewrite.h"

namespace braid::te {
namespace {

constexpr int64_t kMaxUnrolledAccesses = 96;

/// Bytes read or written with unit stride along the axis, less those that would have to be gathered.
double adjacency(const Kernel& kernel, size_t axis) {
  double score = 0;
  for (size_t index = 0; index < kernel.accesses.size(); ++index) {
    const Access& access = kernel.accesses[index];
    if (access.buffer < 0 || !access.moves_along(axis)) continue;
    const double weight =
        static_cast<double>(kernel.footprint(access)) * (kernel.is_stored(static_cast<int>(index)) ? 1.5 : 1);
    score += weight / static_cast<double>(std::clamp<int64_t>(std::abs(access.strides[axis].hint()), 1, 1 << 20));
  }
  return score;
}

/// The cost of the work that every index of the axis repeats.
int repeated_cost(const Kernel& kernel, size_t axis) {
  const std::vector<bool> changes = changes_along(kernel, static_cast<int>(axis));
  std::vector<bool> is_uniform(kernel.exprs.size());
  int cost = 0;
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    is_uniform[id] = !expr.has_access();
    for (const int operand : expr.operands()) is_uniform[id] = is_uniform[id] && is_uniform[operand];
    if (!changes[id] && !is_uniform[id]) cost += traits(expr.op).cost;
  }
  return cost;
}

std::optional<size_t> axis_to_unroll(const Kernel& kernel) {
  if (kernel.axes.size() < 2) return std::nullopt;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    const Axis& candidate = kernel.axes[axis];
    if (candidate.reduced || !is_tiny(candidate) || kernel.points() < 1024) continue;
    if (static_cast<int64_t>(kernel.accesses.size()) * candidate.size.hint() > kMaxUnrolledAccesses) continue;
    const bool is_innermost = std::any_of(kernel.accesses.begin(), kernel.accesses.end(), [&](const Access& access) {
      return access.buffer >= 0 && access.strides[axis].is(1);
    });
    if (is_innermost || repeated_cost(kernel, axis) > 8) return axis;
  }
  return std::nullopt;
}

}  // namespace

Passes::Passes(const Kernel& kernel) : varies(kernel.exprs.size()), ready(kernel.exprs.size()) {
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    varies[id] = expr.has_access() && kernel.moves_along_reduced(kernel.accesses[expr.payload]);
    for (const int operand : expr.operands()) {
      varies[id] = varies[id] || varies[operand];
      ready[id] = std::max(ready[id], ready[operand]);
    }
    if (is_reduction(expr.op)) {
      varies[id] = false;
      count = std::max(count, ++ready[id]);
    }
  }
  for (const Store& store : kernel.stores) {
    if (kernel.moves_along_reduced(kernel.accesses[store.access])) count = std::max(count, ready[store.value] + 1);
  }
}

std::vector<int> Passes::reductions(const Kernel& kernel, int sweep) const {
  std::vector<int> found;
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    if (is_reduction(kernel.exprs[id].op) && ready[id] == sweep + 1) found.push_back(static_cast<int>(id));
  }
  return found;
}

std::vector<bool> changes_along(const Kernel& kernel, int axis) {
  std::vector<bool> changes(kernel.exprs.size());
  for (size_t id = 0; axis >= 0 && id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    if (is_reduction(expr.op) && kernel.axes[axis].reduced) continue;
    changes[id] = expr.has_access() && kernel.accesses[expr.payload].moves_along(axis);
    for (const int operand : expr.operands()) changes[id] = changes[id] || changes[operand];
  }
  return changes;
}

int vector_axis(const Kernel& kernel) {
  int best = -1;
  std::pair<bool, double> best_rank;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    const std::pair rank(!is_tiny(kernel.axes[axis]), adjacency(kernel, axis));
    if (best < 0 || rank >= best_rank) std::tie(best, best_rank) = std::pair(static_cast<int>(axis), rank);
  }
  return best;
}

int lane_axis_of(const Kernel& kernel) {
  return Passes(kernel).count > 1 ? static_cast<int>(kernel.axes.size()) - 1 : vector_axis(kernel);
}

bool reduces_rows(const Kernel& kernel) { return kernel.reduces() && kernel.axes[vector_axis(kernel)].reduced; }

Kernel order_loops(Kernel kernel) {
  while (const std::optional<size_t> axis = axis_to_unroll(kernel)) kernel = unroll_axis(kernel, *axis);
  const int lanes = vector_axis(kernel);
  std::vector<int> order(kernel.axes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int axis) {
    return std::tuple(kernel.axes[axis].reduced, axis == lanes, adjacency(kernel, axis));
  };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return rank(a) < rank(b); });
  const auto permute = [&](auto& items) {
    const auto before = items;
    for (size_t axis = 0; axis < order.size(); ++axis) items[axis] = before[order[axis]];
  };
  permute(kernel.axes);
  for (Access& access : kernel.accesses) permute(access.strides);
  return kernel;
}

}  // namespace braid::te
