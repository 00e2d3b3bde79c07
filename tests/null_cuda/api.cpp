#include "api.h"

#include <pthread.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <utility>

namespace null_cuda {
namespace {

bool is_initialized = false, is_forked = false;
thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

Counters count;

std::recursive_mutex& mutex() {
  static auto& only = *new std::recursive_mutex;
  return only;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

bool& has_context(int device) {
  static std::array<bool, kDevices> contexts{};
  return contexts.at(device);
}

void trace(std::string_view event, std::string_view detail) {
  static const bool is_tracing = std::getenv("NULL_CUDA_TRACE") != nullptr;
  if (is_tracing) std::cerr << "[null] " << event << ' ' << detail << '\n';
}

cudaError_t api_call(const Body& body, const char* name) {
  if (is_forked) return last_error = cudaErrorInitializationError;
  const std::lock_guard lock(mutex());
  if (!std::exchange(is_initialized, true)) pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  try {
    body();
    return cudaSuccess;
  } catch (cudaError_t error) {
    note(count.errors, cudaGetErrorName(error), name);
    return last_error = error;
  }
}

cudaError_t context_call(const Body& body, const char* name) {
  const auto in_context = [&] {
    has_context(current_device()) = true;
    body();
  };
  return api_call(in_context, name);
}

// cudaGetErrorString, cudaGetErrorName and cudaRuntimeGetVersion are the real ones.
extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = cudaGetErrorString(static_cast<cudaError_t>(error));
  return CUDA_SUCCESS;
}

}  // extern "C"

}  // namespace null_cuda
