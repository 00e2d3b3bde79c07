#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>
#include <string_view>

/// A strict double of the CUDA libraries, for LD_PRELOAD: two H100s on which kernels do nothing.
/// docs/internals/testing.md says what it shows. This file has what all of its API functions share: the lock, errors,
/// forks and counters.
///
/// Its state is leaked throughout, because PyTorch calls in from static destructors.
namespace null_cuda {

constexpr int kDevices = 2;

// clang-format off
#define NULL_CUDA_COUNTERS(_) \
  _(kernels) _(blas_calls) _(cudnn_calls) _(fft_calls) _(solver_calls) _(collectives) _(collectives_done) \
  _(memsets) _(copies_h2d) _(copies_d2h) _(copies_d2d) _(copied_bytes_d2d) _(syncs) _(event_records) \
  _(graph_launches) _(graph_nodes_run) _(captures) _(captures_spoiled) _(escaped_capture) _(pageable_in_graph) \
  _(mallocs) _(frees) _(host_allocs) _(libraries_loaded) _(cudnn_plans) _(tf32_products) _(errors)
// clang-format on
struct Counters {
#define NULL_CUDA_DECLARE(name) long name = 0;
  NULL_CUDA_COUNTERS(NULL_CUDA_DECLARE)
#undef NULL_CUDA_DECLARE
};
extern Counters count;

/// Guards all of the double's state.
std::recursive_mutex& mutex();

/// Of this thread.
int& current_device();
bool& has_context(int device);

/// Writes a line to stderr if NULL_CUDA_TRACE is set.
void trace(std::string_view event, std::string_view detail = "");

inline void note(long& counter, std::string_view event, std::string_view detail = "") {
  ++counter;
  trace(event, detail);
}

inline void require(bool condition, cudaError_t error) {
  if (!condition) throw error;
}

using Body = std::function<void()>;

/// Runs the body of an API function under the lock, and returns the cudaError_t that it throws. As with CUDA, every
/// call fails in the child of a process that has made one.
cudaError_t api_call(const Body& body, const char* name = __builtin_FUNCTION());

/// The same for a function that gives the current device a context.
cudaError_t context_call(const Body& body, const char* name = __builtin_FUNCTION());

/// The driver's errors have the runtime's numbers.
inline CUresult driver_call(const Body& body, const char* name = __builtin_FUNCTION()) {
  return static_cast<CUresult>(api_call(body, name));
}

}  // namespace null_cuda

/// Defines a library's function with only the leading parameters that it reads. Zero is success in every library.
#define FAKE(name, ...)                                   \
  extern "C" int fake_##name(__VA_ARGS__) __asm__(#name); \
  int fake_##name(__VA_ARGS__)
#define DOES_NOTHING(name) \
  FAKE(name) { return 0; }
