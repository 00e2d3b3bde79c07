#include "lowering/passes/substitute.h"

#include <algorithm>

#include "lowering/passes/procedure.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

constexpr size_t kMaxInlinedExprs = 256;
constexpr size_t kMaxInlinedAccesses = 32;
constexpr int kStridedLoadCost = 8;

Access compose(const Access& access, const std::vector<IndexMap>& maps, size_t rank) {
  Access result{access.buffer, access.dtype, access.offset, Syms(rank), access.gather_step};
  for (size_t source = 0; source < maps.size(); ++source) {
    result.offset = result.offset + maps[source].base * access.strides[source];
    for (size_t axis = 0; axis < rank; ++axis) {
      result.strides[axis] = result.strides[axis] + maps[source].steps[axis] * access.strides[source];
    }
  }
  return result;
}

bool stays_within(const IndexMap& map, const Kernel& consumer, Sym size) {
  Sym first = map.base;
  Sym last = map.base;
  for (size_t axis = 0; axis < consumer.axes.size(); ++axis) {
    Sym& end = map.steps[axis].hint() < 0 ? first : last;
    end = end + map.steps[axis] * (consumer.axes[axis].size - 1);
  }
  return at_most(0, first) && at_most(last + 1, size);
}

}  // namespace

std::optional<std::vector<IndexMap>> trace_back(c10::ArrayRef<te::Axis> axes, const Access& store, Kernel& consumer,
                                                size_t load) {
  if (consumer.accesses[load].dtype != store.dtype || consumer.accesses[load].is_gathered()) return std::nullopt;
  std::vector<IndexMap> maps(axes.size());
  const AxisOrder order = stride_order(store.strides);
  for (size_t axis = 0; axis < consumer.axes.size(); ++axis) {
    for (IndexMap& map : maps) map.steps.emplace_back(0);
    Sym stride = consumer.accesses[load].strides[axis];
    if (stride.is(0)) continue;
    if (order.empty()) return std::nullopt;
    const bool is_forward = decide_at_most(0, stride);
    if (!is_forward) stride = 0 - stride;
    const size_t source = *std::find_if(order.rbegin(), order.rend() - 1,
                                        [&](size_t d) { return store.strides[d].hint() <= stride.hint(); });
    if (!divides(store.strides[source], stride)) return std::nullopt;
    const Sym step = same(store.strides[source], stride) ? 1 : stride / store.strides[source];
    const Sym room = axes[source].size;
    if (step.hint() * (consumer.axes[axis].size.hint() - 1) >= room.hint()) {
      if (step.hint() >= room.hint() || !divides(step, room) || !divides(room / step, consumer.axes[axis].size)) {
        return std::nullopt;
      }
      te::split_axis(consumer, axis, room / step);
    }
    maps[source].steps[axis] = is_forward ? step : 0 - step;
  }
  Sym rest = consumer.accesses[load].offset - store.offset;
  if (!at_most(0, rest)) return std::nullopt;
  for (auto source = order.rbegin(); source != order.rend(); ++source) {
    maps[*source].base = rest / store.strides[*source];
    rest = rest % store.strides[*source];
    if (!stays_within(maps[*source], consumer, axes[*source].size)) return std::nullopt;
  }
  return same(rest, 0) ? std::optional(std::move(maps)) : std::nullopt;
}

std::optional<size_t> find_access(const Kernel& kernel, int buffer) {
  const auto found = std::ranges::find(kernel.accesses, buffer, &Access::buffer);
  return found == kernel.accesses.end() ? std::nullopt : std::optional<size_t>(found - kernel.accesses.begin());
}

std::optional<Kernel> substitute(const Kernel& producer, Kernel consumer, size_t load) {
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
  if (result.exprs.size() > kMaxInlinedExprs || result.accesses.size() > kMaxInlinedAccesses) return std::nullopt;
  return result;
}

ProducerCost::ProducerCost(const Kernel& producer)
    : own_bytes(producer.footprint(producer.accesses[producer.stores[0].access])) {
  std::vector<bool> per_element(producer.exprs.size());
  for (size_t id = 0; id < producer.exprs.size(); ++id) {
    const te::Expr& expr = producer.exprs[id];
    per_element[id] =
        expr.has_access() || std::ranges::any_of(expr.operands(), [&](int x) -> bool { return per_element[x]; });
    if (per_element[id]) compute += te::traits(expr.op).cost;
    if (!expr.reads_memory()) continue;
    ++loads;
    const Syms& strides = producer.accesses[expr.payload].strides;
    const bool is_strided = std::ranges::none_of(strides, [](const Sym& stride) { return stride.is(1); });
    if (is_strided && !std::ranges::all_of(strides, [](const Sym& stride) { return stride.is(0); }))
      compute += kStridedLoadCost;
    read_bytes += producer.footprint(producer.accesses[expr.payload]);
  }
}

}  // namespace braid
