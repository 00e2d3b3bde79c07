#include <algorithm>
#include <numeric>
#include <set>

#include "lowering/passes/passes.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

constexpr size_t kMaxInlinedExprs = 256;
constexpr size_t kMaxInlinedAccesses = 32;
constexpr int kGatherCost = 8;

/// The index of a producer's axis at each point of a consumer: base + sum(steps[axis] * index[axis]).
struct IndexMap {
  Sym base;
  Syms steps;
};

/// Says which point of the producer wrote the element that the consumer loads, splitting the consumer's axes where
/// one of them spans several of the producer's. The producer's store is dense.
std::optional<std::vector<IndexMap>> trace_back(const Kernel& producer, Kernel& consumer, size_t load) {
  const Access& store = producer.accesses[producer.stores[0].access];
  if (consumer.accesses[load].dtype != store.dtype) return std::nullopt;
  std::vector<IndexMap> maps(producer.axes.size());
  if (maps.empty()) return maps;
  std::vector<size_t> order(maps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t axis) { return store.strides[axis].hint(); });

  for (size_t axis = 0; axis < consumer.axes.size(); ++axis) {
    for (IndexMap& map : maps) map.steps.emplace_back(0);
    const Sym stride = consumer.accesses[load].strides[axis];
    if (stride.is(0)) continue;
    const size_t source = *std::find_if(order.rbegin(), order.rend() - 1,
                                        [&](size_t d) { return store.strides[d].hint() <= stride.hint(); });
    if (!divides(store.strides[source], stride)) return std::nullopt;
    const Sym step = same(store.strides[source], stride) ? 1 : stride / store.strides[source];
    const Sym room = producer.axes[source].size;
    if (step.hint() * (consumer.axes[axis].size.hint() - 1) >= room.hint()) {
      if (step.hint() >= room.hint() || !divides(step, room) || !divides(room / step, consumer.axes[axis].size)) {
        return std::nullopt;
      }
      te::split_axis(consumer, axis, room / step);
    }
    maps[source].steps[axis] = step;
  }
  for (const size_t source : order) {
    IndexMap& map = maps[source];
    map.base = consumer.accesses[load].offset / store.strides[source] % producer.axes[source].size;
    Sym last = map.base;
    for (size_t axis = 0; axis < consumer.axes.size(); ++axis)
      last = last + map.steps[axis] * (consumer.axes[axis].size - 1);
    if (!at_most(last + 1, producer.axes[source].size)) return std::nullopt;
  }
  return maps;
}

Access compose(const Access& access, const std::vector<IndexMap>& maps, size_t rank) {
  Access result{access.buffer, access.dtype, access.offset, Syms(rank)};
  for (size_t source = 0; source < maps.size(); ++source) {
    result.offset = result.offset + maps[source].base * access.strides[source];
    for (size_t axis = 0; axis < rank; ++axis) {
      result.strides[axis] = result.strides[axis] + maps[source].steps[axis] * access.strides[source];
    }
  }
  return result;
}

/// The consumer with every load of the producer's buffer replaced by the producer's formula.
std::optional<Kernel> substitute(const Kernel& producer, Kernel consumer) {
  const te::Store& output = producer.stores[0];
  const int buffer = producer.accesses[output.access].buffer;
  for (;;) {
    const auto load =
        static_cast<size_t>(std::ranges::find(consumer.accesses, buffer, &Access::buffer) - consumer.accesses.begin());
    if (load == consumer.accesses.size()) break;
    const auto maps = trace_back(producer, consumer, load);
    if (!maps) return std::nullopt;
    Kernel result;
    result.axes = consumer.axes;
    result.positions = consumer.positions;
    const te::Import formula{.remap = [&](const Access& a) { return compose(a, *maps, result.axes.size()); }};
    const int value = formula.expressions(result, producer, output.value)[output.value];
    const int replaced = result.add_access(consumer.accesses[load]);
    const auto replace = [&](const te::Expr& expr) {
      return expr.op == te::Op::Load && expr.payload == replaced ? std::optional(value) : std::nullopt;
    };
    te::Import{.replace = replace}.stores(result, consumer);
    consumer = te::normalize(result);
    if (consumer.exprs.size() > kMaxInlinedExprs || consumer.accesses.size() > kMaxInlinedAccesses) return std::nullopt;
  }
  merge_positions(consumer, producer);
  return consumer;
}

/// What one evaluation of a producer takes.
struct Cost {
  explicit Cost(const Kernel& producer) : own_bytes(producer.footprint(producer.accesses[producer.stores[0].access])) {
    std::vector<bool> per_element(producer.exprs.size());
    for (size_t id = 0; id < producer.exprs.size(); ++id) {
      const te::Expr& expr = producer.exprs[id];
      per_element[id] =
          expr.has_access() || std::ranges::any_of(expr.operands(), [&](int x) -> bool { return per_element[x]; });
      if (per_element[id]) compute += te::traits(expr.op).cost;
      if (expr.op != te::Op::Load) continue;
      ++loads;
      const Syms& strides = producer.accesses[expr.payload].strides;
      const bool gathers = std::ranges::none_of(strides, [](const Sym& stride) { return stride.is(1); });
      if (gathers && !std::ranges::all_of(strides, [](const Sym& stride) { return stride.is(0); }))
        compute += kGatherCost;
      read_bytes += producer.footprint(producer.accesses[expr.payload]);
    }
  }
  /// Recomputing reads little more than loading the value would, and keeps little more memory alive.
  bool is_light() const { return 2 * read_bytes <= 3 * own_bytes; }

  int64_t own_bytes;
  int64_t read_bytes = 0;
  int compute = 0;
  int loads = 0;
};

class Inliner {
 public:
  Inliner(Program& program, Target target)
      : program_(program),
        recompute_limit_(target == Target::Cuda ? 100 : 36),
        readers_(program.buffers.size()),
        writers_(program.buffers.size()) {
    size_t builtins = 0;
    for (size_t index = 0; index < program.steps.size(); ++index) {
      builtins += std::holds_alternative<Builtin>(program.steps[index]) ? 1 : 0;
      builtins_so_far_.push_back(builtins);
      for (const BufferUse& use : uses_of(program.steps[index])) {
        std::vector<size_t>& users = (use.writes ? writers_ : readers_)[use.buffer];
        if (users.empty() || users.back() != index) users.push_back(index);
      }
    }
  }

  /// The producer stays in place; drop_dead_stores removes it once it has no readers.
  void inline_step(size_t index) {
    const auto* producer = std::get_if<Kernel>(&program_.steps[index]);
    if (producer == nullptr || producer->reduces()) return;
    const int buffer = producer->accesses[producer->stores[0].access].buffer;
    const std::vector<size_t>& readers = readers_[buffer];
    if (writers_[buffer].size() != 1 || program_.buffers[buffer].is_input || readers.empty() || readers[0] <= index ||
        !program_.covers(*producer, producer->stores[0])) {
      return;
    }
    const Cost cost(*producer);
    const bool is_free = cost.loads == 0 && cost.compute <= 4;
    if (!is_free && (program_.buffers[buffer].is_live || !pays(index, buffer, cost))) return;
    std::vector<std::pair<size_t, Kernel>> rewritten;
    for (const size_t reader : readers) {
      const auto* consumer = std::get_if<Kernel>(&program_.steps[reader]);
      std::optional<Kernel> result;
      if (consumer != nullptr && !sources_change(*producer, index, reader)) result = substitute(*producer, *consumer);
      if (result) rewritten.emplace_back(reader, std::move(*result));
      if (!result && !is_free) return;
    }
    for (auto& [reader, kernel] : rewritten) program_.steps[reader] = std::move(kernel);
  }

 private:
  bool sources_change(const Kernel& producer, size_t from, size_t until) const {
    return std::ranges::any_of(producer.accesses, [&](const Access& access) {
      if (access.buffer < 0) return false;
      const auto next = std::ranges::upper_bound(writers_[access.buffer], from);
      return next != writers_[access.buffer].end() && *next < until;
    });
  }

  bool pays(size_t index, int buffer, const Cost& cost) const {
    int64_t evaluated_bytes = 0;
    bool is_broadcast = false;
    // Readers at one offset tend to merge and share an evaluation. Those of a stencil cannot.
    std::set<int64_t> offsets;
    for (const size_t reader : readers_[buffer]) {
      const auto* consumer = std::get_if<Kernel>(&program_.steps[reader]);
      if (consumer == nullptr) return false;
      for (const Access& access : consumer->accesses) {
        if (access.buffer != buffer) continue;
        offsets.insert(access.offset.hint());
        evaluated_bytes += consumer->footprint(access);
        for (size_t axis = 0; axis < consumer->axes.size(); ++axis) {
          // A tiny axis is unrolled later, and its copies then share one evaluation.
          is_broadcast = is_broadcast || (!access.moves_along(axis) && !te::is_tiny(consumer->axes[axis]));
        }
      }
    }
    if (is_broadcast)
      return (cost.loads == 1 && cost.compute <= 2) || (4 * cost.read_bytes <= cost.own_bytes && cost.compute <= 8);
    if (evaluated_bytes > cost.own_bytes)
      return cost.is_light() && cost.compute * std::max<int64_t>(std::ssize(offsets) - 1, 1) <= recompute_limit_;
    return cost.is_light() || builtins_so_far_[readers_[buffer].back()] - builtins_so_far_[index] <= 1;
  }

  Program& program_;
  int recompute_limit_;
  std::vector<std::vector<size_t>> readers_, writers_;
  std::vector<size_t> builtins_so_far_;
};

}  // namespace

void inline_producers(Program& program, Target target) {
  Inliner inliner(program, target);
  for (size_t index = 0; index < program.steps.size(); ++index) inliner.inline_step(index);
}

}  // namespace braid
