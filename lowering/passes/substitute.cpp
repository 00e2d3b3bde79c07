#include "lowering/passes/substitute.h"

#include <algorithm>

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// Restates an access of the producer over the consumer's axes.
Access compose(const Access& access, const std::vector<IndexMap>& maps, size_t rank) {
  Access result = access;
  result.strides = Syms(rank);
  for (size_t source = 0; source < maps.size(); ++source) {
    result.offset = result.offset + maps[source].base * access.strides[source];
    for (size_t axis = 0; axis < rank; ++axis) {
      result.strides[axis] = result.strides[axis] + maps[source].steps[axis] * access.strides[source];
    }
  }
  return result;
}

/// Whether the map gives an index in [0, size) at every point of the consumer.
bool stays_within(const IndexMap& map, const Kernel& consumer, Sym size) {
  Sym first = map.base;
  Sym last = map.base;
  for (size_t axis = 0; axis < consumer.axes.size(); ++axis) {
    Sym& end = map.steps[axis].hint() < 0 ? first : last;
    end = end + map.steps[axis] * (consumer.axes[axis].size - 1);
  }
  return at_most(0, first) && at_most(last + 1, size);
}

/// The axis of the store with the largest stride that is at most `stride`, or else the one with the smallest.
size_t coarsest_axis_within(const Access& store, const AxisOrder& finest_first, Sym stride) {
  for (size_t k = finest_first.size() - 1; k > 0; --k) {
    if (store.strides[finest_first[k]].hint() <= stride.hint()) return finest_first[k];
  }
  return finest_first[0];
}

/// Makes an axis of the consumer, which takes `step` indices at a time, fit into an axis of `room` indices. If it is
/// too long, it keeps one pass over that axis, and the rest of it becomes the consumer's last axis.
bool fit_axis(Kernel& consumer, size_t axis, Sym step, Sym room) {
  const Sym size = consumer.axes[axis].size;
  if (step.hint() * (size.hint() - 1) < room.hint()) return true;
  if (!consumer.may_split(axis) || step.hint() >= room.hint() || !divides(step, room) || !divides(room / step, size))
    return false;
  te::split_axis(consumer, axis, room / step);
  return true;
}

/// What is the same all along a row is computed once for the row.
std::vector<bool> computed_at_each_point(const Kernel& producer, const CostModel& costs) {
  std::vector<bool> computed(producer.exprs.size());
  for (const size_t axis : stride_order(producer.accesses[producer.stores[0].access].strides)) {
    const std::vector<bool> changes = te::changes_along(producer, static_cast<int>(axis));
    for (size_t id = 0; id < computed.size(); ++id) computed[id] = computed[id] || changes[id];
    if (!te::is_tiny(producer.axes[axis], costs)) break;
  }
  return computed;
}

}  // namespace

// Take a producer that fills a 4 x 6 matrix, and a consumer that reads every other element of its last two rows:
//
//     producer: for r < 4, c < 6:  y[6r + c] = ...
//     consumer: for i < 6:         ... = y[12 + 2i]
//
// 1. A stride of 2 is less than a row, so i walks along c, two at a time. It would leave the row after 3 iterations, so
//    it is split into i < 3 and a new axis j < 2, of stride 6. In its turn j walks along r, one at a time.
// 2. The offset of 12 is 2 rows and 0 columns. So r = 2 + j and c = 2i, which stay below 4 and 6.
std::optional<std::vector<IndexMap>> trace_back(c10::ArrayRef<te::Axis> axes, const Access& store, Kernel& consumer,
                                                size_t load) {
  if (consumer.accesses[load].dtype != store.dtype || consumer.accesses[load].is_gathered()) return std::nullopt;
  std::vector<IndexMap> maps(axes.size());
  const AxisOrder finest_first = stride_order(store.strides);

  // 1. The steps: each axis of the consumer walks along one of the nest. The loop also reaches those that it appends.
  for (size_t axis = 0; axis < consumer.axes.size(); ++axis) {
    for (IndexMap& map : maps) map.steps.emplace_back(0);
    Sym stride = consumer.accesses[load].strides[axis];
    if (stride.is(0)) continue;
    if (finest_first.empty()) return std::nullopt;
    const bool is_forward = decide_at_most(0, stride);
    if (!is_forward) stride = 0 - stride;
    const size_t source = coarsest_axis_within(store, finest_first, stride);
    if (!divides(store.strides[source], stride)) return std::nullopt;
    const Sym step = same(store.strides[source], stride) ? 1 : stride / store.strides[source];
    if (!fit_axis(consumer, axis, step, axes[source].size)) return std::nullopt;
    maps[source].steps[axis] = is_forward ? step : 0 - step;
  }

  // 2. The bases: the digits of the load's offset, with the store's strides for place values. Step 1 chose by hints;
  // the guards here are what keeps every index inside the nest in every run.
  Sym rest = consumer.accesses[load].offset - store.offset;
  if (!at_most(0, rest)) return std::nullopt;
  for (auto source = finest_first.rbegin(); source != finest_first.rend(); ++source) {
    maps[*source].base = rest / store.strides[*source];
    rest = rest % store.strides[*source];
    if (!stays_within(maps[*source], consumer, axes[*source].size)) return std::nullopt;
  }
  if (!same(rest, 0)) return std::nullopt;  // the load starts between two stored elements
  return maps;
}

std::optional<size_t> find_access(const Kernel& kernel, int buffer) {
  const auto found = std::ranges::find(kernel.accesses, buffer, &Access::buffer);
  return found == kernel.accesses.end() ? std::nullopt : std::optional<size_t>(found - kernel.accesses.begin());
}

std::optional<Kernel> substitute(const Kernel& producer, Kernel consumer, size_t load, const CostModel& costs) {
  const te::Store& output = producer.stores[0];
  const auto maps = trace_back(producer.axes, producer.accesses[output.access], consumer, load);
  if (!maps) return std::nullopt;
  Kernel result = te::with_same_axes(consumer);
  const te::Import formula{.remap = [&](const Access& a) { return compose(a, *maps, result.axes.size()); }};
  const int value = formula.expressions(result, producer, output.value)[output.value];
  const int replaced = result.add_access(consumer.accesses[load]);
  const auto replace = [&](const te::Expr& expr) {
    return expr.op == te::Op::Load && expr.payload == replaced ? std::optional(value) : std::nullopt;
  };
  te::Import{.replace = replace}.stores(result, consumer);
  merge_positions(result, producer);
  result = te::normalize(result);
  if (result.exprs.size() > costs.inlining.most_exprs || result.accesses.size() > costs.inlining.most_accesses ||
      te::starves_threads(result, costs))
    return std::nullopt;
  return result;
}

std::optional<Kernel> substitute_rows(const Kernel& producer, Kernel consumer, size_t gather) {
  const auto cannot_be_looked_up = [&](const te::Expr& expr) {
    const int64_t step = expr.has_access() ? producer.accesses[expr.payload].strides[0].hint() : 0;
    return step < 0 || (step > 0 && expr.op != te::Op::Load);
  };
  if (std::ranges::any_of(producer.exprs, cannot_be_looked_up)) return std::nullopt;
  Access in_first_row = consumer.accesses[gather];
  const Sym row_length = std::exchange(in_first_row.gather_step, 0);
  in_first_row.gather_reach = 0;
  consumer.accesses.push_back(in_first_row);
  const te::Store& output = producer.stores[0];
  const auto maps = trace_back(producer.axes, producer.accesses[output.access], consumer, consumer.accesses.size() - 1);
  const auto is_zero = [](const Sym& number) { return same(number, 0); };
  if (!maps || !is_zero(maps->front().base) || !std::ranges::all_of(maps->front().steps, is_zero)) return std::nullopt;

  Kernel result = te::with_same_axes(consumer);
  const int replaced = result.add_access(consumer.accesses[gather]);
  const auto replace = [&](const te::Expr& found) -> std::optional<int> {
    if (found.op != te::Op::Gather || found.payload != replaced) return std::nullopt;
    const te::Term row = te::Term{&result, found.args[0]} / te::Term{&result, result.add_size(row_length)};
    const auto in_any_row = [&](const Access& access) {
      Access composed = compose(access, *maps, result.axes.size());
      if (!access.moves_along(0)) return composed;
      composed.gather_step = access.strides[0];
      composed.gather_reach = access.strides[0] * (producer.axes[0].size - 1);
      return composed;
    };
    const auto look_up = [&](const te::Expr& load) -> std::optional<int> {
      if (load.op != te::Op::Load || !result.accesses[load.payload].is_gathered()) return std::nullopt;
      const te::Term shift = row * te::Term{&result, result.add_size(result.accesses[load.payload].gather_step)};
      return result.add({te::Op::Gather, load.type, {shift.id, -1, -1}, load.payload});
    };
    return te::Import{in_any_row, look_up}.expressions(result, producer, output.value)[output.value];
  };
  te::Import{.replace = replace}.stores(result, consumer);
  merge_positions(result, producer);
  return te::normalize(result);
}

ProducerCost::ProducerCost(const Kernel& producer, const CostModel& costs)
    : own_bytes(producer.footprint(producer.accesses[producer.stores[0].access])) {
  const std::vector<bool> per_element = computed_at_each_point(producer, costs);
  for (size_t id = 0; id < producer.exprs.size(); ++id) {
    const te::Expr& expr = producer.exprs[id];
    if (per_element[id]) compute += te::traits(expr.op).cost;
    if (!expr.reads_memory()) continue;
    ++loads;
    if (producer.accesses[expr.payload].has_no_adjacent_elements()) compute += costs.inlining.strided_load_compute;
    read_bytes += producer.footprint(producer.accesses[expr.payload]);
  }
}

}  // namespace braid
