// What tests call, through tests/support/null_cuda.py.

#include <algorithm>
#include <sstream>
#include <utility>

#include "captures.h"
#include "kernels.h"
#include "memory.h"
#include "values.h"

namespace null_cuda {

extern "C" {

/// As JSON, valid until this thread's next call.
const char* null_cuda_counters() {
  const std::lock_guard lock(mutex());
  std::ostringstream text;
  const char* separator = "{";
  const auto add = [&](const std::string& name, size_t value) {
    text << std::exchange(separator, ", ") << '"' << name << "\": " << value;
  };
#define NULL_CUDA_ADD(name) add(#name, count.name);
  NULL_CUDA_COUNTERS(NULL_CUDA_ADD)
#undef NULL_CUDA_ADD
  for (int device = 0; device < kDevices; ++device) {
    add("context_" + std::to_string(device), has_context(device) ? 1 : 0);
    add("bytes_" + std::to_string(device), memory().used.at(device));
  }
  thread_local std::string json;
  json = text.str() + '}';
  return json.c_str();
}

/// Returns the earlier capacity.
size_t null_cuda_set_capacity(size_t bytes) {
  const std::lock_guard lock(mutex());
  return std::exchange(memory().capacity, bytes);
}

void null_cuda_answer(size_t bytes, long value) {
  const std::lock_guard lock(mutex());
  answers()[std::min(bytes, sizeof(long))] = value;
}

void null_cuda_forget_answers() {
  const std::lock_guard lock(mutex());
  answers().clear();
}

void null_cuda_spoil_captures(int how_many) {
  const std::lock_guard lock(mutex());
  captures_to_spoil() = how_many;
}

void null_cuda_peek(const char* name_part, size_t argument, void* to, size_t bytes) {
  const std::lock_guard lock(mutex());
  peek_at_next_launch(name_part, argument, to, bytes);
}

}  // extern "C"

}  // namespace null_cuda
