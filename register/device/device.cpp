// The allocator, the hooks and the pinned memory of the device.

#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <unistd.h>

#include <map>

#include "backend/cuda/replay/graph_cache.h"
#include "backend/cuda/replay/placements.h"
#include "backend/record/generator.h"
#include "backend/record/recorder.h"
#include "backend/target/target.h"
#include "register/aten/storage_ops.h"
#include "register/device/device_guard.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// On CUDA the statistics are those of the caching allocator that the memory comes from.
class LazyAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_lazy(bytes); }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "braid: the addresses of braid tensors are tokens, and cannot be copied from");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t pool) override {
    flush("the cache is emptied");
    release_graphs();
    if (on_cuda()) cuda().emptyCache(pool);
  }
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    flush("memory statistics are read");
    c10::CachingDeviceAllocator::DeviceStats statistics;
    if (on_cuda()) {
      statistics = cuda().getDeviceStats(backing_device_index());
      statistics.allocated_bytes[0].current -= idle_arena_bytes();
      return statistics;
    }
    for (auto* figure : {statistics.allocated_bytes.data(), statistics.reserved_bytes.data()}) {
      figure->current = lazy_bytes().current;
      figure->peak = lazy_bytes().peak;
    }
    return statistics;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {
    if (on_cuda()) cuda().resetAccumulatedStats(backing_device_index());
  }
  void resetPeakStats(c10::DeviceIndex /*device*/) override {
    flush("memory statistics are reset");
    on_cuda() ? cuda().resetPeakStats(backing_device_index()) : reset_peak_lazy_bytes();
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*device*/) override {
    if (on_cuda()) return cuda().getMemoryInfo(backing_device_index());
    return {sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE), sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  }

 private:
  static c10::DeviceAllocator& cuda() {
    at::globalContext().lazyInitDevice(c10::kCUDA);
    return *c10::getDeviceAllocator(c10::kCUDA);
  }
};

/// With the CPU as the target nothing needs pinning; this only remembers which memory was asked to be.
class PretendPinnedAllocator final : public c10::Allocator {
 public:
  static PretendPinnedAllocator& instance() {
    static auto& allocator = *new PretendPinnedAllocator;
    return allocator;
  }
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = c10::GetCPUAllocator()->allocate(std::max<size_t>(bytes, 1));
    void* address = memory.get();
    const std::lock_guard lock(mutex_);
    blocks_.emplace(address, std::pair(std::move(memory), bytes));
    return {address, address, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
  bool contains(const void* address) {
    const std::lock_guard lock(mutex_);
    auto block = blocks_.upper_bound(address);
    if (block == blocks_.begin()) return false;
    --block;
    return address < static_cast<const char*>(block->first) + block->second.second;
  }

 private:
  static void release(void* address) {
    const std::lock_guard lock(instance().mutex_);
    instance().blocks_.erase(address);
  }

  std::mutex mutex_;
  std::map<const void*, std::pair<c10::DataPtr, size_t>> blocks_;
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  void init() const override {}
  c10::DeviceIndex deviceCount() const override { return device_guard().deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return device_guard().getDevice().index(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { device_guard().setDevice({kBraid, index}); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return device_guard().exchangeDevice({kBraid, index}).index();
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override { return exchangeDevice(index); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*device*/) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex /*device*/) const override { return new_generator(); }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return braid_device(); }
  bool isPinnedPtr(const void* data) const override {
    return at::globalContext().isPinnedPtr(data, c10::kCUDA) || PretendPinnedAllocator::instance().contains(data);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return on_cuda() ? at::globalContext().getPinnedMemoryAllocator(c10::kCUDA) : &PretendPinnedAllocator::instance();
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    const BackingScope scope;  // the copy of the contents is no op of the user's
    resize_storage(storage, bytes);
  }
};

}  // namespace

void register_device() {
  c10::register_privateuse1_backend("braid");
  c10::SetAllocator(kBraid, new LazyAllocator);
  c10::impl::registerDeviceGuard(kBraid, &device_guard());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  // Until then is_pinned() is false without asking, also for what torch.empty(pin_memory=True) takes straight from
  // CUDA.
  at::globalContext().lazyInitDevice(kBraid);
  if (registers_for_cuda()) at::setHostAllocator(kBraid, at::getHostAllocator(c10::kCUDA));
}

}  // namespace braid
