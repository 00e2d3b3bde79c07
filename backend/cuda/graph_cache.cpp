#include "backend/cuda/graph_cache.h"

#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <unordered_map>

#include "backend/cuda/replay.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr int64_t kMaxEntries = 4096;

struct GraphCache {
  std::unordered_map<uint64_t, CachedGraph> entries;
  int64_t clock = 0;
  /// A pool ends with its last graph, so one is held for as long as the pool is wanted.
  std::shared_ptr<at::cuda::CUDAGraph> pool_owner;
};

GraphCache& cache() {
  static GraphCache& instance = *new GraphCache;  // leaked: CUDA is gone by the time of static destructors
  return instance;
}

void order_after(const c10::cuda::CUDAStream& earlier, const c10::cuda::CUDAStream& later) {
  at::cuda::CUDAEvent event;
  event.record(earlier);
  event.block(later);
}

}  // namespace

bool CachedGraph::capture(const std::function<void()>& launch) {
  static const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  const c10::cuda::CUDAStream main = c10::cuda::getCurrentCUDAStream();
  // The pool cannot use what the allocator cached for the temporaries of uncaptured runs.
  if (!cache().pool_owner) c10::cuda::CUDACachingAllocator::emptyCache();
  // Beginning a capture writes the generator state that graphs still running read.
  order_after(main, side);
  auto captured = std::make_shared<at::cuda::CUDAGraph>();
  std::string failure;
  {
    const c10::cuda::CUDAStreamGuard guard(side);
    captured->capture_begin(cache().pool_owner ? cache().pool_owner->pool() : at::cuda::graph_pool_handle(),
                            cudaStreamCaptureModeThreadLocal);
    for (const auto& stage : {launch, std::function<void()>([&] { captured->capture_end(); })}) {
      try {
        stage();
      } catch (const std::exception& error) {
        if (failure.empty()) failure = error.what();
      }
    }
  }
  if (!failure.empty()) {
    cudaGetLastError();
    if (dumping(DumpTopic::Fallback)) dump("capture failed", failure);
    return false;
  }
  order_after(side, main);
  graph = captured;
  if (!cache().pool_owner) cache().pool_owner = captured;
  ++stats().cuda_graphs_captured;
  return true;
}

void CachedGraph::replay() const { graph->replay(); }

CachedGraph& find_cuda_graph(const std::vector<int64_t>& key) {
  GraphCache& all = cache();
  if (std::ssize(all.entries) > 2 * kMaxEntries) {
    std::erase_if(all.entries, [&](const auto& entry) { return entry.second.last_used < all.clock - kMaxEntries; });
  }
  CachedGraph& entry = all.entries[Node::hash_of(key)];
  if (entry.key != key) entry = {key};
  entry.last_used = ++all.clock;
  return entry;
}

void release_cuda_graphs() {
  cache().entries.clear();
  cache().pool_owner.reset();
  c10::cuda::CUDACachingAllocator::emptyCache();
}

}  // namespace braid
