#include "backend/trace/invariants.h"

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>

#include <numeric>

#include "lowering/options.h"

namespace braid {
namespace {

class Invariants {
 public:
  Invariants(Trace& trace, const CostModel::Invariants& costs)
      : trace_(trace), costs_(costs), ops_(trace.entries.size()), first_slots_(trace.slots.size()) {
    std::iota(first_slots_.begin(), first_slots_.end(), 0);
  }

  /// Returns whether any op is repeated often enough.
  bool find_repeats() {
    ska::flat_hash_map<uint64_t, int> firsts(2 * ops_.size());
    bool has_found = false;
    for (int position = 0; position < std::ssize(ops_); ++position) {
      const Trace::Entry& entry = trace_.entries[position];
      int& first = ops_[position].first = position;
      if (!gives_lasting_values(entry, position)) continue;
      const int earlier = firsts.emplace(hash_of(entry), position).first->second;
      if (earlier == position || !do_the_same(trace_.entries[earlier], entry)) continue;
      first = earlier;
      has_found = ++ops_[first].repeats >= costs_.fewest_repeats || has_found;
      for (int k = 0; k < std::ssize(entry.call->results); ++k)
        first_slots_[entry.first_result + k] = trace_.entries[first].first_result + k;
    }
    return has_found;
  }

  /// Keeps only the invariants that the loop's other ops read. Invariants that only feed those lose their readers,
  /// along with their copies.
  bool redirect_readers() {
    bool has_changed = false;
    for (int position = 0; position < std::ssize(ops_); ++position) {
      const Trace::Entry& entry = trace_.entries[position];
      if (is_invariant(position)) {
        if (ops_[position].first == position) ops_[position].bytes_moved = bytes_moved_for(entry);
        continue;
      }
      for (size_t k = 0; k < entry.call->operands.size(); ++k) {
        Trace::Operand& operand = trace_.operands[entry.first_operand + k];
        const Trace::Operand first = first_of(operand);
        if (first.slot == operand.slot || !is_invariant(first.last_write) || !keep(first.last_write)) continue;
        operand = first;
        has_changed = true;
      }
    }
    return has_changed;
  }

 private:
  struct Op {
    /// The position of the first op that gives the same values. The other members count only for that one.
    int first = 0;
    int repeats = 1;
    /// The bytes that it and the invariants behind it read and write.
    int64_t bytes_moved = 0;
    bool is_kept = false;
  };

  bool gives_lasting_values(const Trace::Entry& entry, int position) const {
    const Call& call = *entry.call;
    if (call.writes || call.is_random || call.results.empty()) return false;
    const auto results = c10::ArrayRef(trace_.slots).slice(entry.first_result, call.results.size());
    return std::ranges::all_of(results, [&](const Trace::Slot& slot) { return slot.last_write == position; });
  }

  /// The same elements of the first slot that has these values.
  Trace::Operand first_of(const Trace::Operand& operand) const {
    const int slot = first_slots_[operand.slot];
    return slot == operand.slot ? operand : Trace::Operand{slot, trace_.slots[slot].last_write, operand.offset};
  }

  uint64_t hash_of(const Trace::Entry& entry) const {
    uint64_t hash = entry.call->id;
    for (const Trace::Operand& given : trace_.operands_of(entry)) {
      const Trace::Operand operand = first_of(given);
      hash = c10::twang_mix64(hash) ^ c10::get_hash(operand.slot, operand.last_write, operand.offset);
    }
    for (const int64_t scalar : trace_.scalars_of(entry)) hash = c10::twang_mix64(hash) ^ scalar;
    return hash;
  }

  bool do_the_same(const Trace::Entry& a, const Trace::Entry& b) const {
    const auto values = [&](const Trace::Operand& given) {
      const Trace::Operand operand = first_of(given);
      return std::tuple(operand.slot, operand.last_write, operand.offset);
    };
    return a.call == b.call && trace_.scalars_of(a) == trace_.scalars_of(b) &&
           std::ranges::equal(trace_.operands_of(a), trace_.operands_of(b), {}, values, values);
  }

  bool is_invariant(int position) const {
    return position != Trace::kBeforeTrace && ops_[ops_[position].first].repeats >= costs_.fewest_repeats;
  }

  static int64_t result_bytes_of(const Call& call) {
    return std::reduce(call.result_bytes.begin(), call.result_bytes.end());
  }

  /// Saturates at `fewest_bytes_moved`, which any builtin counts as reaching.
  int64_t bytes_moved_for(const Trace::Entry& entry) const {
    const Call& call = *entry.call;
    if (!call.op->declared.is_fusible) return costs_.fewest_bytes_moved;
    int64_t bytes = std::reduce(call.operand_bytes.begin(), call.operand_bytes.end(), result_bytes_of(call));
    for (const Trace::Operand& operand : trace_.operands_of(entry))
      bytes += is_invariant(operand.last_write) ? ops_[ops_[operand.last_write].first].bytes_moved : 0;
    return std::min(bytes, costs_.fewest_bytes_moved);
  }

  /// Returns whether the op's results are kept for the whole loop.
  bool keep(int position) {
    Op& op = ops_[position];
    const Call& call = *trace_.entries[position].call;
    const int64_t bytes = result_bytes_of(call);
    const bool is_dearer_to_load = call.op->declared.is_fusible && bytes > costs_.largest_fusible_result;
    if (op.is_kept || op.bytes_moved < costs_.fewest_bytes_moved || is_dearer_to_load ||
        bytes_kept_ + bytes > costs_.most_bytes_kept)
      return op.is_kept;
    bytes_kept_ += bytes;
    return op.is_kept = true;
  }

  Trace& trace_;
  const CostModel::Invariants& costs_;
  /// By position, and by slot.
  std::vector<Op> ops_;
  std::vector<int> first_slots_;
  int64_t bytes_kept_ = 0;
};

}  // namespace

bool share_invariants(Trace& trace, const CostModel::Invariants& costs) {
  if (std::ssize(trace.entries) < costs.fewest_repeats || options().compile == CompileMode::Off) return false;
  Invariants invariants(trace, costs);
  return invariants.find_repeats() && invariants.redirect_readers();
}

}  // namespace braid
