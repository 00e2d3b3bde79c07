// Copies and fills.

#include <string>

#include "captures.h"
#include "memory.h"
#include "values.h"

namespace null_cuda {
namespace {

cudaMemcpyKind kind_of_copy(bool to_device, bool from_device) {
  if (from_device) return to_device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to_device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

/// Pageable memory is read or written before the call returns, and pinned memory when the stream gets there.
void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, Stream& stream) {
  if (bytes == 0) return;
  const bool to_device = is_device_address(to);
  const bool from_device = is_device_address(from);
  if (to_device) check_device_range(to, bytes);
  if (from_device) check_device_range(from, bytes);
  const bool is_pageable =
      (!to_device && find(memory().pinned, to) == nullptr) || (!from_device && find(memory().pinned, from) == nullptr);
  require(kind == cudaMemcpyDefault || kind == kind_of_copy(to_device, from_device) || !is_pageable,
          cudaErrorInvalidValue);
  Work work = [=] { move_bytes(to, from, bytes); };
  if (is_pageable && stream.capture) {
    note(count.pageable_in_graph, "pageable copy in a graph");
  } else if (is_pageable && to_device && bytes <= kMostKeptBytes) {
    work = [=, staged = std::string(static_cast<const char*>(from), bytes)] { move_bytes(to, staged.data(), bytes); };
  }
  long& counter = !to_device ? count.copies_d2h : from_device ? count.copies_d2d : count.copies_h2d;
  const char* name = !to_device ? "d2h" : from_device ? "d2d" : "h2d";
  const long bytes_d2d = to_device && from_device ? static_cast<long>(bytes) : 0;
  submit(stream, {counter, name, std::move(work), {to, from}, bytes_d2d});
  if (is_pageable && !to_device && !stream.capture) stream.run_to(stream.end());
}

void fill(void* to, int value, size_t bytes, Stream& stream) {
  if (bytes == 0) return;
  check_device_range(to, bytes);
  const auto work = [=] {
    if (value == 0 || bytes > kMostKeptBytes) return forget_values_at(to, bytes);
    move_bytes(to, std::string(bytes, static_cast<char>(value)).data(), bytes);
  };
  submit(stream, {count.memsets, "memset", work, {to}});
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return context_call([&] { copy(to, from, bytes, kind, stream_of(stream)); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return context_call([&] {
    for (size_t row = 0; row < height; ++row) {
      copy(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch, width, kind,
           stream_of(stream));
    }
  });
}

cudaError_t cudaMemcpyPeerAsync(void* to, int /*to_device*/, const void* from, int /*from_device*/, size_t bytes,
                                cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return context_call([&] {
    check_unsafe_call();
    copy(to, from, bytes, kind, stream_of(nullptr));
    synchronize(stream_of(nullptr));
    note(count.syncs, "sync", "memcpy");
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return context_call([&] { fill(to, value, bytes, stream_of(stream)); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return context_call([&] {
    check_unsafe_call();
    fill(to, value, bytes, stream_of(nullptr));
  });
}

}  // extern "C"

}  // namespace null_cuda
