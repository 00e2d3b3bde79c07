#include "backend/run/pieces.h"

namespace braid {

Pieces::Pieces(const Trace& trace, std::vector<Contents>& contents, std::vector<Piece> pieces)
    : whole_(trace),
      whole_contents_(contents),
      pieces_(std::move(pieces)),
      last_uses_(trace.slots.size()),
      own_slots_(trace.slots.size(), -1),
      is_spoiled_(trace.slots.size()),
      trace_{.settings = trace.settings, .flush_reason = trace.flush_reason} {
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    for (const Trace::Operand& operand : trace.operands_of(trace.entries[position]))
      last_uses_[operand.slot] = position;
  }
}

int Pieces::own_slot_for(int slot, const Piece& piece) {
  if (own_slots_[slot] >= 0) return own_slots_[slot];
  trace_.slots.push_back({whole_.slots[slot].bytes, /*is_input=*/static_cast<bool>(whole_contents_[slot].backing),
                          /*is_live=*/whole_.slots[slot].is_live || last_uses_[slot] >= piece.end});
  whole_slots_.push_back(slot);
  return own_slots_[slot] = static_cast<int>(whole_slots_.size()) - 1;
}

void Pieces::copy_ops(const Piece& piece) {
  trace_.clear();
  whole_slots_.clear();
  for (int position = piece.begin; position < piece.end; ++position) {
    const Trace::Entry& original = whole_.entries[position];
    const Trace::Entry entry = trace_.begin_entry(*original.call);
    for (const Trace::Operand& operand : whole_.operands_of(original))
      trace_.add_operand(own_slot_for(operand.slot, piece), operand.offset);
    std::ranges::copy(whole_.scalars_of(original), std::back_inserter(trace_.scalars));
    if (original.call->is_random) trace_.generators.push_back(whole_.generators[original.generator]);
    for (int k = 0; k < std::ssize(original.call->results); ++k) own_slot_for(original.first_result + k, piece);
    trace_.end_entry(entry);
  }
  for (const int slot : whole_slots_) own_slots_[slot] = -1;
}

void Pieces::begin(std::optional<PlanRun>& run, const GraphFinder& find_graph, const PlanContext& context) {
  const Piece& piece = pieces_[next_++];
  copy_ops(piece);
  contents_.reserve(whole_slots_.size());
  for (const int slot : whole_slots_) contents_.push_back(std::exchange(whole_contents_[slot], {}));
  run.emplace(trace_, contents_, piece.repeats && !failure_ ? &find_graph(trace_) : nullptr, context);
  for (int slot = 0; failure_ && slot < std::ssize(whole_slots_); ++slot) {
    if (is_spoiled_[whole_slots_[slot]]) run->spoil(slot, failure_);
  }
}

void Pieces::end(const PlanRun& run) {
  if (!failure_) failure_ = run.failure();
  for (int slot = 0; failure_ && slot < std::ssize(whole_slots_); ++slot) {
    if (!run.is_spoiled(slot)) continue;
    is_spoiled_[whole_slots_[slot]] = true;
    // Only a tensor that is older than the whole trace keeps an earlier value.
    if (!whole_.slots[whole_slots_[slot]].is_input) contents_[slot] = {.failure = failure_};
  }
  give_back();
}

void Pieces::give_back() {
  for (size_t slot = 0; slot < contents_.size(); ++slot)
    whole_contents_[whole_slots_[slot]] = std::move(contents_[slot]);
  contents_.clear();
}

}  // namespace braid
