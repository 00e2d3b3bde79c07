#pragma once

#include <c10/core/Storage.h>
#include <c10/util/Exception.h>

#include <memory>
#include <vector>

namespace braid {

class CapturedGraph;

/// One section with one set of sizes and addresses. It gets its graph once it has recurred enough.
struct CachedGraph {
  std::vector<int64_t> key;
  int64_t sightings = 0;
  int64_t last_used = 0;
  std::shared_ptr<CapturedGraph> graph;
  /// By external, the fixed place that it is copied through, if any. The entries of a shape share and own these.
  std::shared_ptr<std::vector<c10::Storage>> staging;
  bool has_passed_check = false;
};

/// The entry for a key, new if need be. It is valid until the next call of either function.
CachedGraph& find_graph_entry(const std::vector<int64_t>& key);

/// Destroys every captured graph, and gives back their memory and what the arena does not use. Returns false if there
/// is no GPU.
bool release_graphs();

/// Calls it a second time if memory ran out while graphs held some. It must be safe to repeat.
template <class Work>
auto retrying_without_graphs(const Work& work) {
  try {
    return work();
  } catch (const c10::OutOfMemoryError&) {
    if (!release_graphs()) throw;
    return work();
  }
}

}  // namespace braid
