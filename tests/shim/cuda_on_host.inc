// Enough of CUDA to run generated kernels on the host. The blocks of a grid run one after another, and the threads of
// a block are fibers that take turns at each barrier.
#include <math.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __grid_constant__
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx, gridDim;
constexpr unsigned kMaxThreads = 1024;

// The functions of fibers.h.
struct Fibers {
  bool (*run_block)(unsigned threads, void (*body)(), unsigned* thread_index);
  void (*wait_at_barrier)();
};
static Fibers fibers;

static void __syncthreads() { fibers.wait_at_barrier(); }
static void __threadfence() {}
template <class T> static T rsqrt(T x) { return 1 / sqrt(x); }
static unsigned atomicInc(unsigned* counter, unsigned limit) {
  const unsigned old = *counter;
  *counter = old >= limit ? 0 : old + 1;
  return old;
}
// Generated kernels shuffle in all the warps of a block at once, so a barrier of the block serves.
template <class T> static T __shfl_xor_sync(unsigned, T value, int bit) {
  static T offered[kMaxThreads];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x ^ bit];
  __syncthreads();
  return value;
}

template <class T> static T take(const long long*& words) {
  T value;
  __builtin_memcpy(&value, words, sizeof(T));
  words += sizeof(T) / sizeof(*words);
  return value;
}

template <class... Parameters>
static bool run_grid(void (*kernel)(Parameters...), const long long* words, const unsigned* geometry, bool has_barriers) {
  static void (*current)(Parameters...);
  static const long long* arguments;
  struct Call { Call(Parameters... values) { current(values...); } };
  current = kernel;
  arguments = words;
  void (*const thread_body)() = [] { const long long* next = arguments; Call{take<Parameters>(next)...}; };
  gridDim = {geometry[0], geometry[1]};
  for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
      if (has_barriers && !fibers.run_block(geometry[2], thread_body, &threadIdx.x)) return false;
      for (threadIdx.x = 0; !has_barriers && threadIdx.x < geometry[2]; ++threadIdx.x) thread_body();
    }
  }
  return true;
}
