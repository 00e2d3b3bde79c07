#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "api.h"

/// Work runs as late as CUDA allows, so that a missing wait gives stale values. Every stream is non-blocking, as
/// PyTorch's are.
namespace null_cuda {

struct Capture;
using Work = std::function<void()>;

struct Stream {
  int device = 0, priority = 0;
  std::deque<Work> queue = {};
  /// How much work has left the queue.
  size_t done = 0;
  std::shared_ptr<Capture> capture = {};

  size_t end() const { return done + queue.size(); }
  void run_to(size_t position);
};

/// Null, cudaStreamLegacy and cudaStreamPerThread are 0, 1 and 2. Here all three mean the current device's own stream.
inline bool is_default_stream(cudaStream_t handle) { return reinterpret_cast<uintptr_t>(handle) <= 2; }
Stream& stream_of(cudaStream_t handle);

/// What cudaStreamSynchronize does, with its errors.
void synchronize(Stream& stream);
void finish_all_streams();

/// One launch, copy or fill.
struct Task {
  long& counter;
  std::string_view name;
  /// What it does to memory. A kernel has forget_values.
  Work work;
  /// Device memory that it is known to use. Other words may be among them.
  std::vector<const void*> addresses = {};
  long copied_bytes_d2d = 0;
};

/// Adds the task to the stream's capture, or else counts and queues it.
void submit(Stream& stream, Task task);

}  // namespace null_cuda
