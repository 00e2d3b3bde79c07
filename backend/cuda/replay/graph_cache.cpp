#include "backend/cuda/replay/graph_cache.h"

#include <unordered_map>

#include "backend/cuda/replay/gpu.h"
#include "backend/cuda/replay/placements.h"
#include "backend/storage/run_lock.h"

namespace braid {
namespace {

constexpr int64_t kMaxEntries = 4096;

struct GraphCache {
  std::unordered_map<uint64_t, CachedGraph> entries;
  int64_t clock = 0;
};

GraphCache& cache() {
  static GraphCache& instance = *new GraphCache;  // leaked: CUDA is gone by the time of static destructors
  return instance;
}

}  // namespace

CachedGraph& find_graph_entry(const std::vector<int64_t>& key) {
  GraphCache& all = cache();
  if (std::ssize(all.entries) >= 2 * kMaxEntries) {
    std::erase_if(all.entries, [&](const auto& entry) { return entry.second.last_used < all.clock - kMaxEntries; });
  }
  CachedGraph& entry = all.entries[Node::hash_of(key)];
  if (entry.key != key) entry = {key};
  entry.last_used = ++all.clock;
  return entry;
}

void release_graphs(Gpu& gpu) {
  const RunLock lock(RunLock::Mode::Alone);
  cache().entries.clear();
  release_idle_arena();
  gpu.release_graph_memory();
}

}  // namespace braid
