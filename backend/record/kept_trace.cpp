#include "backend/record/kept_trace.h"

namespace braid {
namespace {

/// As for a recorded op, a buffer that has no memory gets some from the run.
bool changes_buffer(const KeptTrace::Binding& slot) { return slot.is_written || !slot.buffer->backing; }

}  // namespace

class KeptTrace::Run final : public Work {
 public:
  Run(Trace trace, c10::ArrayRef<Binding> slots, PhasedGraph& graph) : graph_(graph) {
    trace_ = std::move(trace);
    knowledge_ = Knowledge::latest();
    buffers_.reserve(slots.size());
    for (const Binding& slot : slots) {
      if (slot.buffer != nullptr) trace_.slots[buffers_.size()].bytes = slot.buffer->bytes;
      claim(slot.buffer, slot.buffer != nullptr && changes_buffer(slot));
    }
    for (const at::Generator& generator : trace_.generators) note_draw(generator);
  }

  void note_orphan(int /*slot*/) override {}

 private:
  std::shared_ptr<PhasedGraph> close() override { return {knowledge_, &graph_}; }

  PhasedGraph& graph_;
};

Obstacle KeptTrace::find_obstacle(c10::ArrayRef<Binding> slots) const {
  for (const Binding& slot : slots) {
    if (slot.buffer == nullptr) continue;
    if (Obstacle other = claim_against(*slot.buffer, changes_buffer(slot), nullptr, "a program needs its tensors"))
      return other;
  }
  for (const at::Generator& generator : trace_.generators) {
    for (const std::shared_ptr<Work>& other : Work::all()) {
      if (other->draws_from(generator.unsafeGetGeneratorImpl())) return {other, "a program draws random numbers"};
    }
  }
  return {};
}

void KeptTrace::link(Knowledge& knowledge) {
  std::vector<const Call*> calls;
  TraceTrie::Vertex* vertex = knowledge.trie().root();
  for (const Trace::Entry& entry : trace_.entries) {
    calls.push_back(knowledge.intern(*entry.call, entry.call->words));
    TraceTrie::Wiring wiring;
    for (const Trace::Operand& operand : trace_.operands_of(entry))
      wiring.push_back(TraceTrie::wire(trace_, operand.slot));
    vertex = knowledge.trie().step(vertex, calls.back()->node, wiring);
  }
  for (size_t k = 0; k < calls.size(); ++k) trace_.entries[k].call = calls[k];
  table_ = knowledge.calls();
  graph_ = &knowledge.graph_at(*vertex, trace_);
}

void KeptTrace::run(c10::ArrayRef<Binding> slots,
                    c10::function_ref<void(std::vector<Trace::Operand>&)> place_operands) {
  std::shared_ptr<Run> run;
  clear_obstacles(Pauses::No, [&] {
    if (Obstacle obstacle = find_obstacle(slots)) return obstacle;
    Knowledge& knowledge = *Knowledge::latest();
    knowledge.plan_context();  // a bad codegen's name is raised before anything is claimed
    if (table_ != knowledge.calls()) link(knowledge);
    Trace trace = trace_;
    place_operands(trace.operands);
    run = std::make_shared<Run>(std::move(trace), slots, *graph_);
    Work::enlist(run);
    run->retire();
    return Obstacle();
  });
  run->finish("a program is called", Pauses::No);
}

}  // namespace braid
