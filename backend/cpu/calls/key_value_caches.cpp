#include "backend/cpu/calls/key_value_caches.h"

#include <c10/core/WrapDimMinimal.h>
#include <c10/util/accumulate.h>

#include <map>
#include <set>

#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "backend/storage/gapped_storage.h"

namespace braid {
namespace {

bool is_attention(const Operation& operation) { return implemented_as<calls::Attention>(operation).has_value(); }

/// The operations that use each buffer, in order.
struct OperationsByBuffer {
  explicit OperationsByBuffer(const Graph& graph) : readers(graph.buffers.size()), writers(graph.buffers.size()) {
    for (const Operation& operation : graph.operations) {
      for (const Operand& operand : operation.operands)
        (operand.is_written ? writers : readers)[operand.view.buffer].push_back(&operation);
      for (const View& result : operation.results) {
        if (result.buffer >= 0) writers[result.buffer].push_back(&operation);
      }
    }
  }

  std::vector<std::vector<const Operation*>> readers, writers;
};

/// Whether it is contiguous, and all that its buffer holds.
bool fills_in_order(const View& view, const Graph& graph) {
  if (view.buffer < 0 || view.empty() || view.has_math_bits() || !same(view.offset, 0)) return false;
  Sym stride = 1;
  for (int64_t d = view.dim(); d-- > 0; stride = stride * view.sizes[d]) {
    if (!view.sizes[d].is(1) && !same(view.strides[d], stride)) return false;
  }
  return same(stride * static_cast<int64_t>(c10::elementSize(view.dtype)), graph.buffers[view.buffer].bytes);
}

/// The (batch, heads, positions, width) of which `repeated` is a copy with each head several times in a row.
std::optional<View> before_repeating(const View& repeated, const Graph& graph, const OperationsByBuffer& users) {
  enum Dim : uint8_t { kBatch, kHeads, kRepeats, kPositions, kWidth, kDims };
  const std::vector<const Operation*>& writers = users.writers[repeated.buffer];
  if (writers.size() != 1 || writers[0]->name != "clone") return std::nullopt;
  View source = writers[0]->operands[0].view;
  if (source.dim() != kDims || !source.strides[kRepeats].is(0) || source.dtype != repeated.dtype ||
      source.has_math_bits())
    return std::nullopt;
  const std::vector<const Operation*>& changes = users.writers[source.buffer];
  if (!changes.empty() && changes.back() > writers[0]) return std::nullopt;
  const Syms sizes{source.sizes[kBatch], source.sizes[kHeads] * source.sizes[kRepeats], source.sizes[kPositions],
                   source.sizes[kWidth]};
  if (!std::ranges::equal(sizes, repeated.sizes, [](Sym a, Sym b) { return same(a, b); }) ||
      !fills_in_order(repeated, graph) || !fills_in_order(writers[0]->results[0], graph))
    return std::nullopt;
  source.sizes.erase(source.sizes.begin() + kRepeats);
  source.strides.erase(source.strides.begin() + kRepeats);
  return source;
}

/// `cat([old, added], dim)`
class Append final : public Routine {
 public:
  explicit Append(int64_t dim) : dim_(dim) {}

  std::string name() const override { return "Braid's append in place"; }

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

}  // namespace

void share_repeated_heads(Graph& graph, const CostModel& /*costs*/) {
  if (std::ranges::none_of(graph.operations, is_attention)) return;
  const OperationsByBuffer users(graph);
  std::map<int, size_t> reads_spared;
  for (Operation& operation : graph.operations) {
    const std::optional<calls::Attention> attention = implemented_as<calls::Attention>(operation);
    if (!attention) continue;
    View &key = calls::view_in(operation.operands, attention->key),
         &value = calls::view_in(operation.operands, attention->value);
    const std::optional<View> keys = before_repeating(key, graph, users),
                              values = before_repeating(value, graph, users);
    if (!keys || !values || !same(keys->sizes[1], values->sizes[1])) continue;
    ++reads_spared[key.buffer];
    ++reads_spared[value.buffer];
    key = *keys;
    value = *values;
  }
  std::set<int> dead_positions;
  for (const auto& [buffer, reads] : reads_spared) {
    if (reads == users.readers[buffer].size() && !graph.buffers[buffer].is_live)
      dead_positions.insert(users.writers[buffer][0]->position);
  }
  std::erase_if(graph.operations,
                [&](const Operation& operation) { return dead_positions.contains(operation.position); });
}

void append_in_place(Graph& graph, const CostModel& /*costs*/) {
  if (std::ranges::none_of(graph.operations, is_attention)) return;
  const OperationsByBuffer users(graph);
  // A graph may hold several tokens. Any other reader would close the gaps, and so cost a copy too.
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
        lengthens_a_whole_tensor(*operation, graph))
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
}

}  // namespace braid
