#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace at::cuda {
struct CUDAGraph;
}

namespace braid {

/// All graphs take their temporaries from one pool. Nothing in it outlives a replay, so they may run in any order,
/// and it grows only to the needs of the largest.
struct CachedGraph {
  /// Records what `launch` enqueues. Returns false, with nothing run, if that cannot be captured.
  bool capture(const std::function<void()>& launch);
  void replay() const;

  std::vector<int64_t> key;
  bool was_seen = false;
  int64_t last_used = 0;
  std::shared_ptr<at::cuda::CUDAGraph> graph;
};

/// The entry for a key, new if need be. It is valid until the next call, which may evict the least recently used.
CachedGraph& find_cuda_graph(const std::vector<int64_t>& key);

}  // namespace braid
