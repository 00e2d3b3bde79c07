#pragma once

#include <vector>

#include "lowering/plan/plan.h"

namespace braid {

/// Where a plan's temporaries lie in one block of memory, for some sizes. Those that are never alive together overlap.
struct Arena {
  static constexpr int64_t kOutside = -1;

  int64_t bytes = 0;
  /// By buffer. One that is outside gets memory of its own when a step needs it.
  std::vector<int64_t> offsets;
};

/// Lays out one plan's arena, again for each new set of sizes.
class ArenaPlanner {
 public:
  explicit ArenaPlanner(const Plan& plan);

  /// The arena is held for the whole run, while other memory comes and goes. So the largest buffers stay outside it
  /// where they would raise the peak. `needs_no_place` is true for a step that provides the memory for its own results.
  Arena lay_out(c10::IntArrayRef buffer_bytes, c10::function_ref<bool(size_t step)> needs_no_place) const;

 private:
  struct Temporary {
    int buffer;
    size_t writer, first, last;
  };

  /// `bytes` is 0 for the buffers that stay outside.
  Arena place(c10::IntArrayRef bytes) const;
  /// The most that the buffers outside the arena hold at once.
  int64_t peak_outside(c10::IntArrayRef buffer_bytes, const Arena& arena) const;

  const Plan& plan_;
  /// In the order of their first steps, and of their last.
  std::vector<Temporary> by_first_, by_last_;
};

}  // namespace braid
