#include "backend/execute/growing_caches.h"

#include <c10/core/WrapDimMinimal.h>
#include <c10/util/accumulate.h>

#include <set>

#include "backend/execute/frame.h"
#include "backend/storage/gapped_storage.h"
#include "lowering/passes/graph_uses.h"

namespace braid {
namespace {

/// `cat([old, added], dim)`
class Append final : public Routine {
 public:
  explicit Append(int64_t dim) : dim_(dim) {}

  std::string name() const override { return "Braid's append in place"; }
  const char* capture_obstacle() const override { return kCacheGrowsInPlace; }

  void run(Frame& frame) const override {
    const View& old = frame.call().operands[0].view;
    const View& result = frame.call().results[0];
    Execution& execution = frame.execution();
    const at::Tensor added = frame.operand(1);
    Layout place = frame.layout_of(result);
    const c10::IntArrayRef sizes = place.sizes;
    const int64_t step = c10::multiply_integers(sizes.slice(dim_ + 1)), old_length = sizes[dim_] - added.size(dim_);
    const Growth growth{c10::multiply_integers(sizes.slice(0, dim_)), old_length * step * added.element_size(),
                        sizes[dim_] * step * added.element_size()};
    const c10::Storage& known = execution.storage(old.buffer);
    c10::Storage longer = lengthened(known ? known : execution.ensure(old.buffer), growth);
    place.sizes[dim_] = added.size(dim_);
    tensor_across_gaps(longer, place, old_length * step).copy_(added);
    execution.storage(result.buffer) = std::move(longer);
  }

 private:
  int64_t dim_;
};

bool lengthens_a_whole_tensor(const Operation& operation, const Graph& graph) {
  if (operation.name != "cat" || operation.operands.size() != 2) return false;
  const View& result = operation.results[0];
  const auto matches = [&](const Operand& part) {
    return part.view.dtype == result.dtype && part.view.dim() == result.dim() && !part.view.empty();
  };
  return std::ranges::all_of(operation.operands, matches) && fills_in_order(operation.operands[0].view, graph) &&
         fills_in_order(result, graph);
}

bool is_long_enough(const Buffer& cache, const CostModel::Caches& costs) {
  return costs.fewest_bytes_appended_to == 0 || decide_at_most(costs.fewest_bytes_appended_to, cache.bytes);
}

}  // namespace

std::set<int> append_in_place(Graph& graph, c10::function_ref<bool(const Operation&)> is_attention,
                              const CostModel& costs) {
  if (std::ranges::none_of(graph.operations, is_attention)) return {};
  const OperationsByBuffer users(graph);
  // A graph may append several tokens in turn. Any reader but attention or such an append would close the gaps, which
  // costs a copy too.
  std::set<const Operation*> suitable;
  for (auto operation = graph.operations.rbegin(); operation != graph.operations.rend(); ++operation) {
    if (operation->name != "cat" || operation->results[0].buffer < 0) continue;
    const int buffer = operation->results[0].buffer;
    const std::vector<const Operation*>& readers = users.readers[buffer];
    const auto attends = [&](const Operation* reader) { return is_attention(*reader); };
    const auto continues = [&](const Operation* reader) {
      return suitable.contains(reader) && reader->operands[1].view.buffer != buffer;
    };
    if (users.writers[buffer].size() == 1 && std::ranges::any_of(readers, attends) &&
        std::ranges::all_of(readers, [&](const Operation* reader) { return attends(reader) || continues(reader); }) &&
        lengthens_a_whole_tensor(*operation, graph) && is_long_enough(graph.buffers[buffer], costs.caches))
      suitable.insert(&*operation);
  }
  // What this graph has just computed is better inlined into the cat.
  std::set<int> appended;
  for (Operation& operation : graph.operations) {
    if (!suitable.contains(&operation)) continue;
    const int old = operation.operands[0].view.buffer;
    if (!appended.contains(old) && !users.writers[old].empty()) continue;
    const int64_t dim = std::get<c10::IValue>(operation.arguments[1]).toInt();
    operation.library_routine = std::make_shared<Append>(c10::maybe_wrap_dim(dim, operation.results[0].dim()));
    appended.insert(operation.results[0].buffer);
  }
  return appended;
}

}  // namespace braid
