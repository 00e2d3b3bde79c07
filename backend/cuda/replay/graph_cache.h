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
  /// The one that ran the steps at their first sighting.
  std::thread::id thread = {};
  std::shared_ptr<CapturedGraph> graph;
  /// By external, the fixed place that it is copied through, if any. The entries of a shape share and own these.
  std::shared_ptr<std::vector<c10::Storage>> staging;
  bool has_passed_check = false;
};

/// The entry for a key, new if need be. It is valid until the next call of either function. The caller has the RunLock
/// alone.
CachedGraph& find_graph_entry(const std::vector<int64_t>& key);

/// Destroys every captured graph, and gives back their memory and what the arena does not use.
void release_graphs(Gpu& gpu);

}  // namespace braid
