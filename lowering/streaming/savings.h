#pragma once

#include <set>

#include "lowering/streaming/chain.h"

namespace braid {

/// Which of the buffers that a chain writes need only ever hold a block.
struct Savings {
  std::set<int> narrowed;
  /// The members that must run again for steps that read the narrowed buffers later, and the first of those readers.
  std::set<size_t> repeated;
  size_t first_late_reader = SIZE_MAX;
  /// The total and the largest size of the wide buffers among the narrowed ones.
  int64_t bytes = 0, widest_bytes = 0;
  /// Why each other wide buffer stays whole.
  std::map<int, std::string> refusals;
};

/// No value smaller than `bytes_worth_repeating` is computed again.
Savings savings_of(const Chain& chain, const PendingSteps& pending, int64_t bytes_worth_repeating,
                   const CostModel& costs);

}  // namespace braid
