#include "backend/record/kept_trace.h"

#include "backend/record/value_proof.h"

namespace braid {
namespace {

/// As for a recorded op, a buffer that has no memory gets some from the run.
bool changes_buffer(const KeptTrace::Binding& slot) { return slot.is_written || !slot.buffer->backing; }

bool suits_a_plan(const KeptTrace::Binding& slot) {
  return slot.buffer == nullptr || (!slot.buffer->failure && slot.buffer->transfers == 0);
}

bool is_sure_to_be_valid(const Trace& trace, c10::ArrayRef<KeptTrace::Binding> slots) {
  const std::vector<LazyBuffer*> buffers = c10::fmap(slots, [](const KeptTrace::Binding& slot) { return slot.buffer; });
  ValueProof::Known known;
  ValueProof proof(trace, buffers, known);
  return std::ranges::all_of(trace.entries, [&](const Trace::Entry& entry) { return proof.shows_valid(entry); });
}

}  // namespace

std::vector<Trace::Operand> placed_operands(const Trace& trace, c10::ArrayRef<KeptTrace::Binding> slots) {
  std::vector<Trace::Operand> operands = trace.operands;
  for (const Trace::Entry& entry : trace.entries) {
    for (size_t k = 0; k < entry.call->operands.size(); ++k) {
      Trace::Operand& operand = operands[entry.first_operand + k];
      if (const int64_t shift = slots[operand.slot].shift; shift != 0)
        operand.offset += shift / static_cast<int64_t>(c10::elementSize(entry.call->operands[k].dtype));
    }
  }
  return operands;
}

/// It borrows the placed trace until its job is over.
class KeptTrace::Run final : public Work {
 public:
  Run(std::shared_ptr<Placed> placed, c10::ArrayRef<Binding> slots, GraphPlans& graph)
      : placed_(std::move(placed)), graph_(graph) {
    std::swap(trace_, placed_->trace);
    knowledge_ = Knowledge::latest();
    buffers_.reserve(slots.size());
    for (const Binding& slot : slots) claim(slot.buffer, slot.buffer != nullptr && changes_buffer(slot));
    for (const at::Generator& generator : trace_.generators) note_draw(generator);
  }

  void note_orphan(int /*slot*/) override {}

 private:
  std::shared_ptr<GraphPlans> close() override { return {knowledge_, &graph_}; }
  FoundPlan* earlier_plan() override { return &placed_->plan; }
  void note_results(Trace& trace) override { std::swap(trace, placed_->trace); }

  const std::shared_ptr<Placed> placed_;
  GraphPlans& graph_;
};

KeptTrace::KeptTrace(Trace trace)
    : has_requirements_(std::ranges::any_of(trace.entries,
                                            [](const Trace::Entry& entry) { return !entry.call->takes_any_values(); })),
      trace_(std::move(trace)) {
  trace_.is_one_call = true;
}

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
  // Interns all the calls before it changes any, so that an exception leaves the trace consistent with its old table.
  const std::vector<const Call*> calls = c10::fmap(
      trace_.entries, [&](const Trace::Entry& entry) { return knowledge.intern(*entry.call, entry.call->words); });
  for (size_t k = 0; k < calls.size(); ++k) trace_.entries[k].call = calls[k];
  table_ = knowledge.calls();
  graph_ = &knowledge.graph_at(*knowledge.trie().follow(trace_), trace_);
}

std::shared_ptr<KeptTrace::Placed> KeptTrace::take_placed_for(c10::ArrayRef<Binding> slots) {
  std::vector<std::pair<int64_t, int64_t>> places;
  for (const Binding& slot : slots) {
    if (slot.buffer != nullptr) places.emplace_back(slot.shift, slot.buffer->bytes);
  }
  if (last_placed_ && last_placed_->table == table_ && last_placed_->places == places) return std::move(last_placed_);
  const auto placed = std::make_shared<Placed>(Placed{trace_, table_, std::move(places)});
  placed->trace.operands = placed_operands(trace_, slots);
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slots[slot].buffer != nullptr) placed->trace.slots[slot].bytes = slots[slot].buffer->bytes;
  }
  return placed;
}

bool KeptTrace::run(c10::ArrayRef<Binding> slots) {
  const bool needs_proof = has_requirements_ && target().traits.raises_for_bad_values;
  std::shared_ptr<Placed> placed;
  std::shared_ptr<Run> run;
  const auto prepare = [&](bool starts) {
    if (Obstacle obstacle = find_obstacle(slots)) return obstacle;
    if (!std::ranges::all_of(slots, suits_a_plan)) return Obstacle();
    Knowledge& knowledge = *Knowledge::latest();
    knowledge.plan_context();  // a bad codegen's name is raised before anything is claimed
    if (table_ != knowledge.calls()) link(knowledge);
    if (!placed || placed->table != table_) placed = take_placed_for(slots);
    if (starts) {
      run = std::make_shared<Run>(placed, slots, *graph_);
      Work::enlist(run);
      run->retire();
    }
    return Obstacle();
  };
  if (needs_proof) {
    clear_obstacles(Pauses::No, [&] { return prepare(/*starts=*/false); });
    if (!placed || !is_sure_to_be_valid(placed->trace, slots)) return false;
  }
  clear_obstacles(Pauses::No, [&] { return prepare(/*starts=*/true); });
  if (!run) return false;
  run->finish("a program is called", Pauses::No);
  const RecorderLock lock;
  std::swap(last_placed_, placed);
  return true;
}

}  // namespace braid
