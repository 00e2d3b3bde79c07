// The allocator and the hooks of the device.

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "backend/record/generator.h"
#include "backend/record/recorder.h"
#include "backend/target/backing.h"
#include "register/aten/storage_ops.h"
#include "register/device/device_guard.h"
#include "register/device/distributed.h"
#include "register/registrations.h"

namespace braid {
namespace {

class LazyAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_lazy(bytes); }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "braid: the addresses of braid tensors are tokens, and cannot be copied from");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t pool) override {
    flush("the cache is emptied");
    forget_finished_collectives();
    target().empty_cache(pool);
  }
  void recordStream(const c10::DataPtr& /*memory*/, c10::Stream /*stream*/) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    flush("memory statistics are read");
    return target().memory_statistics();
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override { target().reset_accumulated_statistics(); }
  void resetPeakStats(c10::DeviceIndex /*device*/) override {
    flush("memory statistics are reset");
    target().reset_peak_statistics();
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*device*/) override {
    return target().free_and_total_bytes();
  }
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
  /// A program on the CPU target may still pin memory for a GPU of its own.
  bool isPinnedPtr(const void* data) const override {
    return target().is_pinned(data) || at::globalContext().isPinnedPtr(data, c10::kCUDA);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return target().pinned_allocator(); }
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
  target().register_host_allocator();
}

}  // namespace braid
