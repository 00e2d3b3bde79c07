#pragma once

#include <c10/core/Storage.h>

#include <memory>
#include <thread>
#include <vector>

namespace braid {

class CapturedGraph;
class Gpu;

/// One section with one set of sizes and addresses. It gets its graph once it has recurred enough.
struct CachedGraph {
  std::vector<int64_t> key;
  int64_t sightings = 0;
  int64_t last_used = 0;
  /// The thread that ran the steps when this key was first seen.
  std::thread::id thread = {};
  std::shared_ptr<CapturedGraph> graph;
  /// For each of the section's externals, the fixed buffer that it is copied through, if any. All entries with the same
  /// section and sizes share these buffers.
  std::shared_ptr<std::vector<c10::Storage>> staging;
  bool has_passed_check = false;
};

/// Finds or adds the entry for a key. It is valid until the next call of this or of `release_graphs`. The caller holds
/// the RunLock exclusively.
CachedGraph& find_graph_entry(const std::vector<int64_t>& key);

/// Destroys every captured graph, and gives back their memory and what the arena does not use.
void release_graphs(Gpu& gpu);

}  // namespace braid
