#include "backend/plan/phases.h"

#include <algorithm>

namespace braid {
namespace {

bool divides_integers(const Call& call) {
  if (!c10::isIntegralType(call.promoted, /*includeBool=*/true)) return false;
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    if (call.op->role(i) == Role::Divisor && call.arguments[i].kind == Argument::Kind::Tensor) return true;
  }
  return false;
}

bool may_refuse_values(const Call& call) {
  const Operator& op = *call.op;
  return op.declared.is_fusible ? op.effects.checks_indices || divides_integers(call) : !op.effects.takes_any_values;
}

std::vector<std::pair<int, int>> lifetimes_of(const Trace& trace) {
  const int count = static_cast<int>(trace.entries.size());
  std::vector<std::pair<int, int>> lifetimes(trace.slots.size(), {count, -1});
  for (int position = 0; position < count; ++position) {
    const auto use = [&](size_t slot) { lifetimes[slot] = {std::min(lifetimes[slot].first, position), position}; };
    const Trace::Entry& entry = trace.entries[position];
    for (const Trace::Operand& operand : trace.operands_of(entry)) use(operand.slot);
    for (size_t k = 0; k < entry.call->results.size(); ++k) use(entry.first_result + k);
  }
  return lifetimes;
}

/// By position, whether a cut before it would part the uses of a wide temporary.
std::vector<bool> spans_of_wide_values(const Trace& trace, int64_t wide_bytes) {
  std::vector<bool> is_spanned(trace.entries.size());
  if (!trace.has_temporary_of(wide_bytes)) return is_spanned;
  const std::vector<std::pair<int, int>> lifetimes = lifetimes_of(trace);
  for (size_t slot = 0; slot < lifetimes.size(); ++slot) {
    if (!trace.slots[slot].is_temporary_of(wide_bytes)) continue;
    std::fill(is_spanned.begin() + lifetimes[slot].first + 1, is_spanned.begin() + lifetimes[slot].second + 1, true);
  }
  return is_spanned;
}

struct Guards {
  /// The positions at which the phases after the first begin, and those of the ops that stay builtins instead.
  std::vector<int> cuts, skippable;
};

Guards find_guards(const Trace& trace, int64_t wide_bytes) {
  const std::vector<bool> is_spanned = spans_of_wide_values(trace, wide_bytes);
  // A slot is in doubt while an op of the current phase may have damaged it. Each holds the phase of its last doubt.
  std::vector<int> doubted_in(trace.slots.size(), -1);
  // Where that may have left an earlier value, which a kernel must not overwrite.
  std::vector<int> guarded_in(trace.slots.size(), -1);
  Guards guards;
  // Little fuses across a builtin, so a cut costs least right after one.
  int after_last_barrier = 0;
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    const Trace::Entry& entry = trace.entries[position];
    const Call& call = *entry.call;
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    const int phase = static_cast<int>(guards.cuts.size());
    const bool may_fail = may_refuse_values(call);
    bool is_barrier = may_fail || !call.op->declared.is_fusible;
    const auto is_doubted = [&](const Trace::Operand& operand) { return doubted_in[operand.slot] == phase; };
    const auto is_at_risk = [&](int slot) {
      const auto endangers = [&](const Trace::Operand& other) { return other.slot != slot && is_doubted(other); };
      return trace.slots[slot].is_live && (guarded_in[slot] == phase || std::ranges::any_of(operands, endangers));
    };

    bool needs_cut = false;
    for (size_t k = 0; !is_barrier && k < operands.size(); ++k)
      needs_cut = needs_cut || (call.is_written[k] && is_at_risk(operands[k].slot));
    if (needs_cut && !is_spanned[after_last_barrier]) {
      guards.cuts.push_back(after_last_barrier);
      continue;
    }
    if (needs_cut) guards.skippable.push_back(position);
    is_barrier = is_barrier || needs_cut;
    if (is_barrier) after_last_barrier = position + 1;
    if (!may_fail && std::ranges::none_of(operands, is_doubted)) continue;
    for (size_t k = 0; k < operands.size(); ++k) {
      if (!call.is_written[k]) continue;
      doubted_in[operands[k].slot] = phase;
      if (is_barrier) guarded_in[operands[k].slot] = phase;
    }
    for (size_t k = 0; k < call.results.size(); ++k) doubted_in[entry.first_result + k] = phase;
  }
  return guards;
}

/// The elements of one of a trace's lists that belong to the ops from `begin` to `end`.
template <typename Element>
c10::ArrayRef<Element> share_of(const std::vector<Element>& list, uint32_t Trace::Entry::*first, const Trace& trace,
                                size_t begin, size_t end) {
  const size_t stop = end < trace.entries.size() ? trace.entries[end].*first : list.size();
  return {list.data() + trace.entries[begin].*first, list.data() + stop};
}

}  // namespace

PhasedGraph::Part::Part(const Trace& whole, int begin, int end, const std::vector<std::pair<int, int>>& lifetimes)
    : first_position(begin) {
  std::vector<int> own_slots(whole.slots.size(), -1);
  const auto own_slot = [&](int slot) {
    if (own_slots[slot] < 0) {
      own_slots[slot] = static_cast<int>(whole_slots.size());
      whole_slots.push_back(slot);
      const auto [first_use, last_use] = lifetimes[slot];
      outline.slots.push_back({.bytes = 0,
                               .is_input = whole.slots[slot].is_input || first_use < begin,
                               .is_live = whole.slots[slot].is_live || last_use >= end});
    }
    return own_slots[slot];
  };
  const Trace::Entry& first = whole.entries[begin];
  for (int position = begin; position < end; ++position) {
    const Trace::Entry& entry = whole.entries[position];
    for (const Trace::Operand& operand : whole.operands_of(entry))
      outline.operands.push_back({own_slot(operand.slot), 0});
    outline.entries.push_back({entry.call, entry.first_operand - first.first_operand,
                               entry.first_scalar - first.first_scalar, entry.generator - first.generator,
                               static_cast<int>(whole_slots.size())});
    for (int k = 0; k < std::ssize(entry.call->results); ++k) own_slot(entry.first_result + k);
  }
}

Trace PhasedGraph::Part::trace_in(const Trace& whole) const {
  Trace trace = outline;
  const size_t begin = first_position;
  const size_t end = begin + trace.entries.size();
  for (size_t k = 0; k < trace.entries.size(); ++k) trace.entries[k].call = whole.entries[begin + k].call;
  const auto operands = share_of(whole.operands, &Trace::Entry::first_operand, whole, begin, end);
  for (size_t k = 0; k < operands.size(); ++k) trace.operands[k].offset = operands[k].offset;
  const auto scalars = share_of(whole.scalars, &Trace::Entry::first_scalar, whole, begin, end);
  trace.scalars.assign(scalars.begin(), scalars.end());
  const auto generators = share_of(whole.generators, &Trace::Entry::generator, whole, begin, end);
  trace.generators.assign(generators.begin(), generators.end());
  for (size_t slot = 0; slot < whole_slots.size(); ++slot)
    trace.slots[slot].bytes = whole.slots[whole_slots[slot]].bytes;
  trace.settings = whole.settings;
  trace.flush_reason = end == whole.entries.size() ? whole.flush_reason : "a later write is left out if an op fails";
  return trace;
}

PhasedGraph::PhasedGraph(const Trace& trace, bool guards_writes, int64_t wide_bytes) {
  auto [ends, skippable] = guards_writes ? find_guards(trace, wide_bytes) : Guards();
  if (ends.empty() && skippable.empty()) return;
  ends.push_back(static_cast<int>(trace.entries.size()));
  const std::vector<std::pair<int, int>> lifetimes = lifetimes_of(trace);
  parts_.reserve(ends.size());
  for (size_t k = 0; k < ends.size(); ++k) parts_.emplace_back(trace, k == 0 ? 0 : ends[k - 1], ends[k], lifetimes);
  for (const int position : skippable) {
    Part& part = parts_[std::ranges::upper_bound(ends, position) - ends.begin()];
    part.outline.entries[position - part.first_position].must_be_skippable = true;
  }
}

Phase PhasedGraph::phase(size_t index, const Trace& whole, std::vector<Contents>& contents) {
  std::vector<Contents*> own;
  if (parts_.empty()) {
    own.reserve(contents.size());
    for (Contents& slot : contents) own.push_back(&slot);
    return {nullptr, whole, std::move(own), plans_};
  }
  Part& part = parts_[index];
  own.reserve(part.whole_slots.size());
  for (const int slot : part.whole_slots) own.push_back(&contents[slot]);
  auto trace = std::make_unique<const Trace>(part.trace_in(whole));
  const Trace& held = *trace;
  return {std::move(trace), held, std::move(own), part.plans};
}

}  // namespace braid
