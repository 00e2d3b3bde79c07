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
  struct Operand {
    int slot;
    int64_t offset;
  };
  struct Entry {
    const Call* call;
    /// Where its operands, scalars and generator start in the lists below. Its results have consecutive slots.
    uint32_t first_operand, first_scalar, generator;
    int first_result;
    /// It may not be part of a kernel: see phases.h.
    bool must_be_skippable = false;
  };
  struct Slot {
    int64_t bytes;
    /// It has contents from before the trace.
    bool is_input;
    /// Known only at the flush.
    bool is_live = false;

    bool is_temporary_of(int64_t fewest_bytes) const { return bytes >= fewest_bytes && !is_input && !is_live; }
  };

  c10::ArrayRef<Operand> operands_of(const Entry& entry) const {
    return {operands.data() + entry.first_operand, entry.call->operands.size()};
  }
  bool has_temporary_of(int64_t fewest_bytes) const {
    return std::ranges::any_of(slots, [&](const Slot& slot) { return slot.is_temporary_of(fewest_bytes); });
  }
  /// Whether any op has the slot as an operand that it writes.
  bool writes_in_place(int slot) const;

  /// Every size, stride and offset: the slots' bytes, then for each entry its call's dims and its operands' offsets.
  void collect_dims(std::vector<int64_t>& dims) const;
  /// Keeps the memory.
  void clear();

  std::vector<Entry> entries;
  std::vector<Operand> operands;
  std::vector<int64_t> scalars;
  /// The backing generators of the random ops.
  std::vector<at::Generator> generators;
  std::vector<Slot> slots;
  Settings settings;
  /// Why it ends, as in "a value is read". Known only at the flush.
  const char* flush_reason = "";
};

}  // namespace braid
