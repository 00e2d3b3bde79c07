#pragma once

#include <ATen/core/Generator.h>

#include <algorithm>
#include <vector>

#include "backend/target/settings.h"
#include "ops/call.h"

namespace braid {

/// The ops recorded since the last flush. It names storages by slot and holds none of them, so that a storage dies
/// when the user's last tensor on it does.
struct Trace {
  static constexpr int kBeforeTrace = -1;

  struct Operand {
    int slot;
    /// The position of the last op before this one that wrote the slot, or kBeforeTrace.
    int last_write;
    int64_t offset;
  };
  struct Entry {
    const Call* call;
    /// Where its operands, scalars and generator start in the lists below. Its results have consecutive slots.
    uint32_t first_operand, first_scalar, generator;
    int first_result;
  };
  struct Slot {
    int64_t bytes;
    /// It has contents from before the trace.
    bool is_input;
    /// Known only at the flush.
    bool is_live = false;

    /// As in Operand, for the ops so far.
    int last_write = kBeforeTrace;

    bool is_temporary() const { return !is_input && !is_live; }
  };

  c10::ArrayRef<Operand> operands_of(const Entry& entry) const {
    return {operands.data() + entry.first_operand, entry.call->operands.size()};
  }
  /// An op is added in this order: `begin_entry`, each operand, its scalars and generator, a slot for each result, and
  /// `end_entry`.
  Entry begin_entry(const Call& call) const {
    return {&call, static_cast<uint32_t>(operands.size()), static_cast<uint32_t>(scalars.size()),
            static_cast<uint32_t>(generators.size()), 0};
  }
  void add_operand(int slot, int64_t offset) { operands.push_back({slot, slots[slot].last_write, offset}); }
  void end_entry(Entry entry) {
    const Call& call = *entry.call;
    const auto position = static_cast<int>(entries.size());
    entry.first_result = static_cast<int>(slots.size() - call.results.size());
    for (size_t slot = entry.first_result; slot < slots.size(); ++slot) slots[slot].last_write = position;
    for (size_t k = 0; call.writes && k < call.operands.size(); ++k) {
      if (call.is_written[k]) slots[operands_of(entry)[k].slot].last_write = position;
    }
    entries.push_back(entry);
  }
  c10::IntArrayRef scalars_of(const Entry& entry) const {
    const size_t end = &entry == &entries.back() ? scalars.size() : (&entry)[1].first_scalar;
    return c10::IntArrayRef(scalars).slice(entry.first_scalar, end - entry.first_scalar);
  }

  /// Whether any op has the slot as an operand that it writes.
  bool writes_in_place(int slot) const;

  /// Every size, stride and offset: the slots' bytes, then for each entry its call's dims and its operands' offsets.
  void collect_dims(std::vector<int64_t>& dims) const;
  /// Empties it, and keeps the vectors' capacity.
  void clear();

  std::vector<Entry> entries;
  std::vector<Operand> operands;
  std::vector<int64_t> scalars;
  /// The backing generators of the random ops.
  std::vector<at::Generator> generators;
  std::vector<Slot> slots;
  Settings settings;
  /// The same for all the traces of one graph, whatever their sizes, and in every process. Known only at the flush.
  uint64_t graph = 0;
  /// Why it ends, as in "a value is read". Known only at the flush.
  const char* flush_reason = "";
  /// The user sees it as one call, which ends at its first error as a function would.
  bool is_one_call = false;
};

}  // namespace braid
