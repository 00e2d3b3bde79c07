#pragma once

#include <c10/core/Storage.h>
#include <c10/util/ArrayRef.h>

#include <vector>

namespace braid {

/// The addresses that one section's outputs have had, for one set of sizes. Each set of addresses is a *placement*.
///
/// A CUDA graph can be replayed only on the addresses of its capture, and an ordinary allocator does not repeat them:
/// one tensor that is kept from the last iteration shifts all later allocations. So outputs come from an arena that can
/// be asked for a given address. A placement reserves no memory, and other outputs may use its addresses between runs.
class Placements {
 public:
  /// Allocates a storage for each nonzero size. It uses the first placement that is wholly free, or else adds one.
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
