#include "backend/record/knowledge.h"

namespace braid {
namespace {

/// Past these sizes all that was learned is forgotten, which bounds memory and the number of loaded kernels.
constexpr size_t kMaxCalls = 1 << 15;
constexpr size_t kMaxVertices = 1 << 18;
constexpr size_t kMaxGraphOperands = 1 << 20;
constexpr int64_t kMaxPlans = 1 << 12;

/// Null until the first trace, since the library that registers it may load after Braid.
Codegen* chosen_codegen = nullptr;

std::shared_ptr<Knowledge>& latest_knowledge() {
  // Leaked: tensors outlive static destructors.
  static auto& instance = *new std::shared_ptr<Knowledge>(std::make_shared<Knowledge>());
  return instance;
}

}  // namespace

const std::shared_ptr<Knowledge>& Knowledge::latest() { return latest_knowledge(); }

void Knowledge::start_again_with(Codegen& codegen) {
  chosen_codegen = &codegen;
  latest_knowledge() = std::make_shared<Knowledge>();
}

void Knowledge::forget_if_full() {
  const Knowledge& known = *latest();
  if (known.has_too_many_calls() || known.trie_.size() > kMaxVertices || known.graph_operands_ > kMaxGraphOperands ||
      plans_started() - known.plans_before_ > kMaxPlans) {
    latest_knowledge() = std::make_shared<Knowledge>();
  }
}

bool Knowledge::has_too_many_calls() const { return calls_->size() > kMaxCalls; }

const Call* Knowledge::intern(const Call& call, c10::IntArrayRef words) {
  const Call* known = calls_->find(words);
  return known != nullptr && known->is_recordable ? known : calls_->add(call, words);
}

GraphPlans& Knowledge::graph_at(TraceTrie::Vertex& end, Trace& trace) {
  constexpr size_t kWordBits = 64;
  TraceTrie::Liveness liveness(trace.slots.size() / kWordBits + 1);
  for (size_t slot = 0; slot < trace.slots.size(); ++slot)
    liveness[slot / kWordBits] |= uint64_t{trace.slots[slot].is_live} << slot % kWordBits;
  liveness.push_back(trace.settings.code_for_plans());
  trace.graph = TraceTrie::identity_of(end, liveness);
  const auto [graph, is_new] = end.graphs.try_emplace(std::move(liveness));
  if (is_new) graph_operands_ += trace.operands.size() + trace.slots.size();
  return graph->second;
}

PlanContext Knowledge::plan_context() const {
  if (chosen_codegen == nullptr) chosen_codegen = &find_codegen(options().codegen, options().target);
  return {*chosen_codegen, calls_, single_ops_};
}

}  // namespace braid
