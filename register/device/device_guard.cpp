#include "register/device/device_guard.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>

#include "backend/record/recorder.h"
#include "backend/target/backing.h"
#include "ops/torch_releases.h"
#include "register/device/distributed.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// Marks the moment at which the work before it is done.
class Event {
 public:
  /// Recording an event needs a flush. Autograd records events that the host never looks at, so in backward that is put
  /// off until something does look. The same goes for the CPU target, where waiting for an event means running the
  /// trace. A timing event always flushes.
  void record(bool is_timed) {
    is_timed_ = is_timed;
    moment_.reset();
    if (is_timed) {
      flush("a timing event is recorded");
    } else if (target().stream() && torch::autograd::get_current_graph_task_id() < 0) {
      flush_this_thread("an event is recorded");
    } else {
      return;
    }
    moment_ = target().now();
  }

  const Moment& moment() {
    if (!moment_) {
      flush("an event is awaited");
      moment_ = target().now();
    }
    return *moment_;
  }
  bool is_timed() const { return is_timed_; }

 private:
  std::unique_ptr<Moment> moment_;
  bool is_timed_ = false;
};

Event& event_at(void* handle) { return *static_cast<Event*>(handle); }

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
  bool queryStream(const c10::Stream& /*stream*/) const override {
    flush("a stream is queried");
    target().join_side_stream();
    const std::optional<c10::Stream> backing = target().stream();
    return !backing || backing->query();
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {
    flush("the device is synchronized");
    target().synchronize();
  }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override {
    flush("the device is synchronized");
    target().synchronize_device();
    forget_finished_collectives();
  }

  void record(void** handle, const c10::Stream& /*stream*/, c10::DeviceIndex /*device*/,
              c10::EventFlag flag) const override {
    if (*handle == nullptr) *handle = new Event;
    event_at(*handle).record(asks_for_timing(flag));
  }
  /// Work waits for the tensors that it uses in any case. But an upload on the side stream also reads host memory, so
  /// the default stream has to wait for it.
  void block(void* /*event*/, const c10::Stream& waiting) const override {
    if (waiting.id() == 0) target().join_side_stream();
  }
  bool queryEvent(void* event) const override { return event == nullptr || event_at(event).moment().is_reached(); }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) event_at(event).moment().await();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*device*/) const override {
    Event &start = event_at(first), &end = event_at(second);
    TORCH_CHECK_VALUE(start.is_timed() && end.is_timed(),
                      "Both events must be created with argument 'enable_timing=True'.");
    for (Event* event : {&start, &end}) event->moment().await();
    constexpr double kMillisecondsPerSecond = 1e3;
    return end.moment().seconds_since(start.moment()) * kMillisecondsPerSecond;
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
