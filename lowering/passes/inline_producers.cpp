#include <algorithm>
#include <set>

#include "lowering/passes/passes.h"
#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// The consumer with every load of the producer's buffer replaced.
std::optional<Kernel> substitute_all(const Kernel& producer, std::optional<Kernel> consumer, const CostModel& costs) {
  const int buffer = producer.accesses[producer.stores[0].access].buffer;
  while (consumer) {
    const std::optional<size_t> load = find_access(*consumer, buffer);
    if (!load) break;
    consumer = substitute(producer, std::move(*consumer), *load, costs);
  }
  return consumer;
}

/// The adjacent elements that one axis goes through, in the kernel's largest access.
int64_t innermost_size(const Kernel& kernel) {
  const Access& largest =
      *std::ranges::max_element(kernel.accesses, {}, [&](const Access& access) { return kernel.footprint(access); });
  const auto* adjacent = std::ranges::find_if(largest.strides, [](const Sym& stride) { return stride.is(1); });
  return adjacent != largest.strides.end() ? kernel.axes[adjacent - largest.strides.begin()].size.hint() : 1;
}

class Inliner {
 public:
  Inliner(Procedure& procedure, const CostModel& costs) : procedure_(procedure), costs_(costs), users_(procedure) {
    size_t builtins = 0;
    for (size_t index = 0; index < procedure.steps.size(); ++index) {
      builtins += std::holds_alternative<CallStep>(procedure.steps[index]) ? 1 : 0;
      builtins_so_far_.push_back(builtins);
    }
  }

  /// The producer stays in place; drop_dead_stores removes it once it has no readers.
  void inline_step(size_t index) {
    const auto* producer = std::get_if<Kernel>(&procedure_.steps[index]);
    if (producer == nullptr || producer->reduces()) return;
    const int buffer = producer->accesses[producer->stores[0].access].buffer;
    const std::vector<size_t>& readers = users_.readers[buffer];
    if (users_.writers[buffer].size() != 1 || procedure_.buffers[buffer].is_input || readers.empty() ||
        readers[0] <= index || !procedure_.covers(*producer, producer->stores[0])) {
      return;
    }
    const ProducerCost cost(*producer, costs_);
    const bool is_free = cost.loads == 0 && cost.compute <= costs_.inlining.free_compute;
    if (!is_free && (procedure_.buffers[buffer].is_live || !pays(index, buffer, cost))) return;
    std::vector<std::pair<size_t, Kernel>> rewritten;
    for (const size_t reader : readers) {
      const auto* consumer = std::get_if<Kernel>(&procedure_.steps[reader]);
      std::optional<Kernel> result;
      if (consumer != nullptr && !users_.sources_change(*producer, index, reader))
        result = substitute_all(*producer, *consumer, costs_);
      if (result && !is_free && shortens_lanes(*producer, *consumer, *result)) return;
      if (result) rewritten.emplace_back(reader, std::move(*result));
      if (!result && !is_free) return;
    }
    for (auto& [reader, kernel] : rewritten) procedure_.steps[reader] = std::move(kernel);
  }

 private:
  /// How the readers of a buffer would evaluate its producer.
  struct Demand {
    int64_t evaluated_bytes = 0;
    /// Some reader would evaluate one element at many points.
    bool is_broadcast = false;
    /// Readers at one offset tend to merge and share an evaluation. Those of a stencil cannot.
    std::set<int64_t> offsets;
  };

  /// Nothing if a reader is not a kernel.
  std::optional<Demand> demand_for(int buffer) const {
    Demand demand;
    for (const size_t reader : users_.readers[buffer]) {
      const auto* consumer = std::get_if<Kernel>(&procedure_.steps[reader]);
      if (consumer == nullptr) return std::nullopt;
      for (const Access& access : consumer->accesses) {
        if (access.buffer != buffer) continue;
        demand.offsets.insert(access.offset.hint());
        demand.evaluated_bytes += consumer->footprint(access);
        for (size_t axis = 0; axis < consumer->axes.size(); ++axis) {
          // A tiny axis is unrolled later, and its copies then share one evaluation.
          if (!access.moves_along(axis) && !te::is_tiny(consumer->axes[axis], costs_)) demand.is_broadcast = true;
        }
      }
    }
    return demand;
  }

  bool pays(size_t index, int buffer, const ProducerCost& cost) const {
    const std::optional<Demand> demand = demand_for(buffer);
    if (!demand || (cost.loads > 0 && builtins_crossed(index, buffer) > costs_.inlining.most_builtins_crossed))
      return false;
    if (demand->is_broadcast) return pays_under_broadcast(cost);
    if (demand->evaluated_bytes > cost.own_bytes) return pays_to_repeat(cost, *demand);
    return is_light(cost) || builtins_crossed(index, buffer) <= costs_.inlining.most_builtins_crossed_if_heavy;
  }

  bool pays_under_broadcast(const ProducerCost& cost) const {
    const CostModel::Inlining& limits = costs_.inlining;
    if (cost.loads == 1 && cost.compute <= limits.broadcast_compute_with_one_load) return true;
    return cost.reads_at_most(limits.small_reads) && cost.compute <= limits.broadcast_compute_with_small_reads;
  }

  bool pays_to_repeat(const ProducerCost& cost, const Demand& demand) const {
    const int64_t further_evaluations = std::max<int64_t>(std::ssize(demand.offsets) - 1, 1);
    const CostModel::Inlining& limits = costs_.inlining;
    const bool is_cached =
        cost.own_bytes >= limits.smallest_cached_bytes && cost.own_bytes <= limits.largest_cached_bytes;
    return is_light(cost) &&
           cost.compute * further_evaluations <= (is_cached ? limits.most_recompute_in_cache : limits.most_recompute);
  }

  bool shortens_lanes(const Kernel& producer, const Kernel& before, const Kernel& after) const {
    if (after.axes.size() <= before.axes.size()) return false;
    return producer.points() * costs_.inlining.reads_worth_long_lanes <= before.points() &&
           innermost_size(after) < innermost_size(before);
  }

  bool is_light(const ProducerCost& cost) const { return cost.reads_at_most(costs_.inlining.light_reads); }

  size_t builtins_crossed(size_t index, int buffer) const {
    return builtins_so_far_[users_.readers[buffer].back()] - builtins_so_far_[index];
  }

  Procedure& procedure_;
  const CostModel& costs_;
  BufferUsers users_;
  std::vector<size_t> builtins_so_far_;
};

}  // namespace

void inline_producers(Procedure& procedure, const CostModel& costs) {
  Inliner inliner(procedure, costs);
  for (size_t index = 0; index < procedure.steps.size(); ++index) inliner.inline_step(index);
}

}  // namespace braid
