#pragma once

#include <c10/core/Storage.h>
#include <c10/util/ArrayRef.h>

#include <vector>

namespace braid {

/// Where the outputs of one section with one set of sizes have been.
///
/// A graph needs the addresses of its capture again, and an ordinary allocator does not repeat them: one tensor held
/// from the step before shifts all that follows it, differently at each step. So outputs come from an arena that can be
/// asked for an address. A placement holds no memory, and other outputs use its places between runs.
class Placements {
 public:
  /// A storage for each size but zero, at the first placement that is wholly free, or else at a new one.
  std::vector<c10::Storage> allocate(c10::IntArrayRef bytes);

 private:
  std::vector<std::vector<char*>> known_;
  size_t latest_ = 0;
};

/// The arena's segments come from the backing allocator. This gives back those that hold no tensor.
void release_idle_arena();
/// What the backing allocator counts as in use, though no tensor is there.
int64_t idle_arena_bytes();

}  // namespace braid
