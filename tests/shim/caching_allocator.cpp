#include "tests/shim/caching_allocator.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/alloc_cpu.h>

#include <mutex>

#include "backend/cuda/replay/block_pool.h"

namespace braid {
namespace {

constexpr size_t kMiB = 1 << 20;

class CachingHostAllocator final : public c10::Allocator {
 public:
  static CachingHostAllocator& instance() {
    static auto& only = *new CachingHostAllocator;  // leaked: tensors outlive static destructors
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    // Only a BackingScope shuts out Python's key. The program's own host tensors would not be on the GPU.
    const bool is_backing = c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Python);
    void* start = is_backing && bytes > 0 ? take(bytes) : c10::alloc_cpu(bytes);
    return {start, start, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  std::recursive_mutex mutex;
  BlockPool blocks;
  size_t reserved = 0, limit = SIZE_MAX;

 private:
  static void release(void* start) {
    const std::lock_guard lock(instance().mutex);
    if (!instance().blocks.give_back(static_cast<char*>(start))) c10::free_cpu(start);
  }

  char* take(size_t bytes) {
    const std::lock_guard lock(mutex);
    if (char* start = blocks.take(bytes)) return start;
    const size_t size = bytes <= kMiB ? 2 * kMiB : bytes < 10 * kMiB ? 20 * kMiB : BlockPool::rounded(bytes);
    if (reserved + size > limit) empty_host_cache();
    void* segment = reserved + size > limit ? nullptr : std::aligned_alloc(BlockPool::kGranule, size);
    TORCH_CHECK_WITH(OutOfMemoryError, segment != nullptr, "the stand-in for the GPU cannot allocate ", size, " bytes");
    reserved += size;
    return blocks.take_from({c10::Storage::use_byte_size_t(), size, {segment, segment, &std::free, c10::kCPU}}, bytes);
  }
};

}  // namespace

c10::Allocator& caching_host_allocator() { return CachingHostAllocator::instance(); }

void empty_host_cache() {
  CachingHostAllocator& allocator = CachingHostAllocator::instance();
  const std::lock_guard lock(allocator.mutex);
  allocator.reserved -= allocator.blocks.idle_bytes();
  allocator.blocks.release_idle_segments();
  allocator.reserved += allocator.blocks.idle_bytes();
}

void limit_host_memory(int64_t extra_bytes) {
  empty_host_cache();
  CachingHostAllocator& allocator = CachingHostAllocator::instance();
  allocator.limit = extra_bytes < 0 ? SIZE_MAX : allocator.reserved + extra_bytes;
}

}  // namespace braid
