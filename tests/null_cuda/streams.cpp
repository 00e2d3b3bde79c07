#include "streams.h"

#include "captures.h"

namespace null_cuda {
namespace {

/// A real queue is finite too.
constexpr size_t kMostQueued = 1024;

/// Each device's legacy stream, and then those that were created.
std::deque<Stream>& streams() {
  static auto& all = *new std::deque<Stream>{Stream{0}, Stream{1}};
  return all;
}

struct Event {
  int device;
  /// Null until it is recorded.
  Stream* stream = nullptr;
  size_t position = 0;
  std::shared_ptr<Capture> capture = {};
  Clock clock = {};
};

Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

void synchronize(const Event& event) {
  if (event.capture) spoil(*event.capture, cudaErrorCapturedEvent);
  check_unsafe_call();
  if (event.stream != nullptr) event.stream->run_to(event.position);
}

}  // namespace

void Stream::run_to(size_t position) {
  while (done < position) {
    const Work work = std::move(queue.front());
    queue.pop_front();
    ++done;
    work();
  }
}

Stream& stream_of(cudaStream_t handle) {
  return is_default_stream(handle) ? streams()[current_device()] : *reinterpret_cast<Stream*>(handle);
}

void synchronize(Stream& stream) {
  if (stream.capture) spoil(*stream.capture, cudaErrorStreamCaptureUnsupported);
  check_unsafe_call();
  stream.run_to(stream.end());
}

void finish_all_streams() {
  for (Stream& stream : streams()) stream.run_to(stream.end());
}

void submit(Stream& stream, Task task) {
  if (stream.capture) return add_node(stream, std::move(task));
  // That is legal, but the graph will lack it.
  if (this_thread_captures()) note(count.escaped_capture, "escaped", task.name);
  note(task.counter, task.name);
  count.copied_bytes_d2d += task.copied_bytes_d2d;
  stream.queue.push_back(std::move(task.work));
  if (stream.queue.size() > kMostQueued) stream.run_to(stream.done + 1);
}

extern "C" {

cudaError_t cudaDeviceSynchronize() {
  return context_call([&] {
    for (const auto& capture : open_captures()) {
      if (capture->origin->device == current_device()) spoil(*capture, cudaErrorStreamCaptureUnsupported);
    }
    finish_all_streams();
    note(count.syncs, "sync", "device");
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return context_call([&] {
    *least = 0;
    *greatest = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned /*flags*/, int priority) {
  return context_call([&] {
    *handle = reinterpret_cast<cudaStream_t>(&streams().emplace_back(Stream{current_device(), priority}));
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithFlags(handle, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t /*handle*/) {
  return context_call([] {});
}

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) {
  return context_call([&] { *priority = stream_of(handle).priority; });
}

// A query always finds the work done, so that loops which poll come to an end.
cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return context_call([&] { synchronize(stream_of(handle)); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return context_call([&] {
    synchronize(stream_of(handle));
    note(count.syncs, "sync", "stream");
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned /*flags*/) {
  return context_call([&] { *handle = reinterpret_cast<cudaEvent_t>(new Event{current_device()}); });
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) { return cudaEventCreateWithFlags(handle, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return context_call([&] { delete &event_of(handle); });
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  return context_call([&] { synchronize(event_of(handle)); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return context_call([&] {
    synchronize(event_of(handle));
    note(count.syncs, "sync", "event");
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t end) {
  return context_call([&] {
    synchronize(event_of(end));
    *milliseconds = 0.001F;
  });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t handle, unsigned /*flags*/) {
  return context_call([&] {
    Stream& stream = stream_of(handle);
    require(stream.device == event_of(event).device, cudaErrorInvalidResourceHandle);
    require(!stream.capture || !stream.capture->is_spoiled, cudaErrorStreamCaptureInvalidated);
    event_of(event) = {stream.device, &stream, stream.end(), stream.capture,
                       stream.capture ? stream.capture->members[&stream] : Clock()};
    ++count.event_records;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  return cudaEventRecordWithFlags(event, handle, 0);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned flags) {
  return context_call([&] {
    Stream& stream = stream_of(handle);
    const Event& event = event_of(awaited);
    if (event.stream == nullptr || flags == cudaEventWaitExternal) return;
    if (event.capture) return join_capture(handle, event.capture, event.clock);
    if (stream.capture) spoil(*stream.capture, cudaErrorStreamCaptureIsolation);
    if (event.stream->done < event.position)
      stream.queue.emplace_back([other = event.stream, position = event.position] { other->run_to(position); });
  });
}

}  // extern "C"

}  // namespace null_cuda
