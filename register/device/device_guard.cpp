#include "register/device/device_guard.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>

#include <atomic>

#include "backend/record/recorder.h"
#include "backend/target/backing.h"
#include "ops/torch_releases.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// A timing event marks the moment at which the work before it is done. Any other has none.
using Event = std::unique_ptr<Moment>;

void synchronize() {
  flush("the device is synchronized");
  target().synchronize();
}

thread_local c10::StreamId current_stream = 0;
thread_local bool is_hidden = false;

class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kBraid; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return is_hidden ? c10::DeviceIndex{0} : target().device_count();
  }
  c10::Device getDevice() const override { return braid_device(); }
  void setDevice(c10::Device device) const override {
    if (!device.has_index()) return;
    TORCH_CHECK(device.index() < deviceCount(), "braid: there is no device ", device, "; the count is ",
                static_cast<int>(deviceCount()));
    choose_backing_device(device.index());
    target().select_device();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    check_braid_device(device);
    return braid_device();
  }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  c10::Stream getStream(c10::Device /*device*/) const override { return stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return stream(0); }
  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override {
    static std::atomic<c10::StreamId> last{0};
    return stream(++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream next) const override {
    return stream(std::exchange(current_stream, next.id()));
  }
  bool queryStream(const c10::Stream& /*stream*/) const override { return synchronize(), true; }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { synchronize(); }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override { synchronize(); }

  void record(void** handle, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag flag) const override {
    if (*handle == nullptr) *handle = new Event;
    if (!asks_for_timing(flag)) return;
    flush("a timing event is recorded");
    *static_cast<Event*>(*handle) = target().now();
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return synchronize(), true; }
  void synchronizeEvent(void* /*event*/) const override { synchronize(); }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*device*/) const override {
    const Event& start = *static_cast<Event*>(first);
    const Event& end = *static_cast<Event*>(second);
    target().synchronize();
    TORCH_CHECK_VALUE(start && end, "Both events must be created with argument 'enable_timing=True'.");
    constexpr double kMillisecondsPerSecond = 1e3;
    return end->seconds_since(*start) * kMillisecondsPerSecond;
  }

 private:
  static c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, braid_device(), id); }
};

}  // namespace

const c10::impl::DeviceGuardImplInterface& device_guard() {
  static const auto& guard = *new DeviceGuard;
  return guard;
}

void start_autograd_without_device_thread() {
  is_hidden = true;
  const auto show = c10::make_scope_exit([] { is_hidden = false; });
  torch::autograd::Engine::get_default_engine().initialize_device_threads_pool();
}

}  // namespace braid
