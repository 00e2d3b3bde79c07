#include "lowering/tensorexpr/schedule.h"

#include <algorithm>
#include <numeric>

#include "lowering/tensorexpr/rewrite.h"

namespace braid::te {
namespace {

/// Bytes read or written with unit stride along the axis, less those that would have to be gathered.
double adjacency(const Kernel& kernel, size_t axis, const CostModel& costs) {
  double score = 0;
  for (size_t index = 0; index < kernel.accesses.size(); ++index) {
    const Access& access = kernel.accesses[index];
    if (access.buffer < 0 || !access.moves_along(axis)) continue;
    auto bytes = static_cast<double>(kernel.footprint(access));
    if (kernel.is_stored(static_cast<int>(index))) bytes *= costs.loops.store_weight;
    const int64_t stride = std::clamp<int64_t>(std::abs(access.strides[axis].hint()), 1, costs.loops.widest_stride);
    score += bytes / static_cast<double>(stride);
  }
  return score;
}

/// The cost of the work that every index of the axis repeats.
int repeated_cost(const Kernel& kernel, size_t axis, const CostModel& costs) {
  const std::vector<bool> changes = changes_along(kernel, static_cast<int>(axis));
  std::vector<bool> is_uniform(kernel.exprs.size());
  int cost = 0;
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    is_uniform[id] = !expr.has_access();
    for (const int operand : expr.operands()) is_uniform[id] = is_uniform[id] && is_uniform[operand];
    if (changes[id] || is_uniform[id]) continue;
    cost += traits(expr.op).cost;
    if (expr.op == Op::Load && kernel.accesses[expr.payload].has_no_adjacent_elements())
      cost += costs.inlining.strided_load_compute;
  }
  return cost;
}

bool is_worth_unrolling(const Kernel& kernel, size_t axis, const CostModel& costs) {
  const Axis& candidate = kernel.axes[axis];
  if (candidate.reduced || !is_tiny(candidate, costs)) return false;
  if (kernel.points() < costs.loops.fewest_points_to_unroll) return false;
  if (std::ssize(kernel.accesses) * candidate.size.hint() > costs.loops.most_unrolled_accesses) return false;
  const bool is_innermost = std::any_of(kernel.accesses.begin(), kernel.accesses.end(), [&](const Access& access) {
    return access.buffer >= 0 && access.strides[axis].is(1);
  });
  return is_innermost || repeated_cost(kernel, axis, costs) > costs.loops.most_repeated_compute;
}

std::optional<size_t> axis_to_unroll(const Kernel& kernel, const CostModel& costs) {
  if (kernel.axes.size() < 2) return std::nullopt;  // the lanes need one
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    if (is_worth_unrolling(kernel, axis, costs)) return axis;
  }
  return std::nullopt;
}

}  // namespace

std::vector<int> stored_values(const Kernel& kernel, bool inside_sweep) {
  std::vector<int> values;
  for (const Store& store : kernel.stores) {
    if (kernel.moves_along_reduced(kernel.accesses[store.access]) == inside_sweep) values.push_back(store.value);
  }
  return values;
}

Passes::Passes(const Kernel& kernel) : varies(kernel.exprs.size()), ready(kernel.exprs.size()) {
  for (size_t id = 0; id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    varies[id] = is_scan(expr.op) || (expr.has_access() && kernel.moves_along_reduced(kernel.accesses[expr.payload]));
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

std::vector<int> Passes::roots(const Kernel& kernel, int sweep) const {
  std::vector<int> values;
  if (sweep == count - 1) values = stored_values(kernel, /*inside_sweep=*/true);
  for (const int id : reductions(kernel, sweep)) values.push_back(kernel.exprs[id].args[0]);
  return values;
}

std::vector<int> Passes::scans(const Kernel& kernel, int sweep) const {
  std::vector<bool> is_needed(kernel.exprs.size());
  for (const int root : roots(kernel, sweep)) is_needed[root] = true;
  std::vector<int> found;
  for (int id = static_cast<int>(kernel.exprs.size()); id-- > 0;) {
    if (!is_needed[id] || !varies[id]) continue;
    if (is_scan(kernel.exprs[id].op)) found.push_back(id);
    for (const int operand : kernel.exprs[id].operands()) is_needed[operand] = true;
  }
  return found;
}

AxisRoles::AxisRoles(const Kernel& kernel, int lane_axis) {
  for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
    if (axis == lane_axis) {
      length = kernel.axes[axis].size;
      in_rows = kernel.axes[axis].reduced;
    } else if (kernel.axes[axis].reduced) {
      reduced.push_back(axis);
    } else {
      outer.push_back(axis);
    }
  }
  in_columns = kernel.reduces() && !in_rows;
}

std::vector<bool> changes_along(const Kernel& kernel, int axis) {
  std::vector<bool> changes(kernel.exprs.size());
  for (size_t id = 0; axis >= 0 && id < kernel.exprs.size(); ++id) {
    const Expr& expr = kernel.exprs[id];
    if (expr.accumulates() && kernel.axes[axis].reduced) {
      changes[id] = is_scan(expr.op);
      continue;
    }
    changes[id] = expr.has_access() && kernel.accesses[expr.payload].moves_along(axis);
    for (const int operand : expr.operands()) changes[id] = changes[id] || changes[operand];
  }
  return changes;
}

int vector_axis(const Kernel& kernel, const CostModel& costs) {
  int best = -1;
  std::pair<bool, double> best_rank;
  for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
    const std::pair rank(!is_tiny(kernel.axes[axis], costs), adjacency(kernel, axis, costs));
    if (best < 0 || rank >= best_rank) std::tie(best, best_rank) = std::pair(static_cast<int>(axis), rank);
  }
  return best;
}

int lane_axis_of(const Kernel& kernel, const CostModel& costs) {
  if (Passes(kernel).count > 1) return static_cast<int>(kernel.axes.size()) - 1;
  return vector_axis(kernel, costs);
}

bool reduces_rows(const Kernel& kernel, const CostModel& costs) {
  return kernel.reduces() && kernel.axes[vector_axis(kernel, costs)].reduced;
}

bool starves_threads(const Kernel& kernel, const CostModel& costs) {
  if (!kernel.scans() || kernel.points() <= costs.scans.few_points) return false;
  int compute = 0;
  for (const Expr& expr : kernel.exprs) compute += is_scan(expr.op) ? 0 : traits(expr.op).cost;
  const int64_t enough_lines = reduces_rows(kernel, costs) ? costs.scans.enough_rows : costs.scans.enough_columns;
  return compute > costs.scans.hidden_compute && kernel.count(false).hint() < enough_lines;
}

bool may_interleave_with_next(const Kernel& kernel, size_t store, int lane_axis) {
  if (lane_axis < 0 || store + 1 >= kernel.stores.size()) return false;
  const Access& first = kernel.accesses[kernel.stores[store].access];
  const auto suits = [&](const Store& each) {
    const Access& access = kernel.accesses[each.access];
    const auto move_alike = [](const Sym& a, const Sym& b) { return a.is(0) == b.is(0); };
    return access.buffer == first.buffer && access.dtype == first.dtype &&
           kernel.exprs[each.value].type == first.dtype && access.strides[lane_axis].is(2) &&
           std::ranges::equal(access.strides, first.strides, move_alike);
  };
  return c10::isFloatingType(first.dtype) && suits(kernel.stores[store]) && suits(kernel.stores[store + 1]);
}

Kernel order_loops(Kernel kernel, const CostModel& costs) {
  while (const std::optional<size_t> axis = axis_to_unroll(kernel, costs)) kernel = unroll_axis(kernel, *axis);
  const int lanes = vector_axis(kernel, costs);
  std::vector<int> order(kernel.axes.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int axis) {
    return std::tuple(kernel.axes[axis].reduced, axis == lanes, adjacency(kernel, axis, costs));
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
