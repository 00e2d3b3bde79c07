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
std::optional<Kernel> substitute_all(const Kernel& producer, std::optional<Kernel> consumer) {
  const int buffer = producer.accesses[producer.stores[0].access].buffer;
  while (const std::optional<size_t> load = consumer ? find_access(*consumer, buffer) : std::nullopt)
    consumer = substitute(producer, std::move(*consumer), *load);
  return consumer;
}

class Inliner {
 public:
  Inliner(Procedure& procedure, TargetKind target)
      : procedure_(procedure), recompute_limit_(target == TargetKind::Cuda ? 100 : 36), users_(procedure) {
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
    const ProducerCost cost(*producer);
    const bool is_free = cost.loads == 0 && cost.compute <= 4;
    if (!is_free && (procedure_.buffers[buffer].is_live || !pays(index, buffer, cost))) return;
    std::vector<std::pair<size_t, Kernel>> rewritten;
    for (const size_t reader : readers) {
      const auto* consumer = std::get_if<Kernel>(&procedure_.steps[reader]);
      std::optional<Kernel> result;
      if (consumer != nullptr && !users_.sources_change(*producer, index, reader))
        result = substitute_all(*producer, *consumer);
      if (result) rewritten.emplace_back(reader, std::move(*result));
      if (!result && !is_free) return;
    }
    for (auto& [reader, kernel] : rewritten) procedure_.steps[reader] = std::move(kernel);
  }

 private:
  bool pays(size_t index, int buffer, const ProducerCost& cost) const {
    int64_t evaluated_bytes = 0;
    bool is_broadcast = false;
    // Readers at one offset tend to merge and share an evaluation. Those of a stencil cannot.
    std::set<int64_t> offsets;
    for (const size_t reader : users_.readers[buffer]) {
      const auto* consumer = std::get_if<Kernel>(&procedure_.steps[reader]);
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
    return cost.is_light() || builtins_so_far_[users_.readers[buffer].back()] - builtins_so_far_[index] <= 1;
  }

  Procedure& procedure_;
  int recompute_limit_;
  BufferUsers users_;
  std::vector<size_t> builtins_so_far_;
};

}  // namespace

void inline_producers(Procedure& procedure, TargetKind target) {
  Inliner inliner(procedure, target);
  for (size_t index = 0; index < procedure.steps.size(); ++index) inliner.inline_step(index);
}

}  // namespace braid
