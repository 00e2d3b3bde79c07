// cuFFT. A plan is a number, and needs no workspace.

#include <atomic>
#include <deque>

#include "handles.h"

namespace null_cuda {
namespace {

Handle*& plan_at(int number) {
  static auto& plans = *new std::deque<Handle*>;
  const std::lock_guard lock(mutex());
  if (number >= std::ssize(plans)) plans.resize(number + 1);
  return plans[number];
}

}  // namespace

FAKE(cufftCreate, int* plan) {
  static std::atomic<int> plans_made{0};
  *plan = plans_made++;
  return make_handle(&plan_at(*plan));
}

FAKE(cufftXtMakePlanMany, int /*plan*/, int /*rank*/, void* /*sizes*/, void* /*input_sizes*/, long /*input_stride*/,
     long /*input_distance*/, int /*input_type*/, void* /*output_sizes*/, long /*output_stride*/,
     long /*output_distance*/, int /*output_type*/, long /*batch*/, size_t* workspace_bytes) {
  return give(workspace_bytes, 0);
}

FAKE(cufftSetStream, int plan, cudaStream_t stream) { return set_stream(plan_at(plan), stream); }

FAKE(cufftXtExec, int plan, void* input, void* output) {
  return library_call(count.fft_calls, "cufftXtExec", plan_at(plan)->stream, {input, output});
}

DOES_NOTHING(cufftDestroy)
DOES_NOTHING(cufftSetAutoAllocation)
DOES_NOTHING(cufftSetWorkArea)

}  // namespace null_cuda
