#include "tests/shim/fibers.h"

#include <ucontext.h>

#include <array>
#include <memory>

namespace braid {
namespace {

/// For __builtin_setjmp. A reduction switches thousands of times in each block, and swapcontext would make a system
/// call for each switch.
using Resumption = std::array<void*, 5>;

struct Fiber {
  std::array<char, 64 << 10> stack;
  Resumption resumption;
  bool has_returned;
};

// Callers must not learn which registers such a function seems to spare, and sanitizers cannot follow it.
#define SWITCHES_STACKS __attribute__((noipa, no_sanitize("address", "thread")))

// Kernels run under the recorder's lock.
Resumption scheduler;
Fiber* running = nullptr;
void (*thread_body)() = nullptr;

SWITCHES_STACKS void resume(Resumption& target) { __builtin_longjmp(target.data(), 1); }

SWITCHES_STACKS void switch_to(Resumption& target, Resumption& own) {
  if (__builtin_setjmp(own.data()) == 0) resume(target);
}

/// A fiber serves one thread of every block.
void serve_blocks() {
  for (;;) {
    wait_at_barrier();
    thread_body();
    running->has_returned = true;
  }
}

/// Leaves it waiting for its first block.
SWITCHES_STACKS void start(Fiber& fiber) {
  ucontext_t context{};
  getcontext(&context);
  context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
  makecontext(&context, &serve_blocks, 0);
  running = &fiber;
  if (__builtin_setjmp(scheduler.data()) == 0) setcontext(&context);
}

}  // namespace

void wait_at_barrier() { switch_to(scheduler, running->resumption); }

bool run_block_of_fibers(unsigned threads, void (*body)(), unsigned* thread_index) {
  static std::array<std::unique_ptr<Fiber>, kMostThreads> fibers;
  thread_body = body;
  for (unsigned thread = 0; thread < threads; ++thread) {
    if (!fibers[thread]) start(*(fibers[thread] = std::make_unique_for_overwrite<Fiber>()));
    fibers[thread]->has_returned = false;
  }
  unsigned returned = 0;
  while (returned == 0) {
    for (*thread_index = threads; (*thread_index)-- > 0;) {
      running = fibers[*thread_index].get();
      switch_to(running->resumption, scheduler);
      returned += running->has_returned ? 1 : 0;
    }
  }
  if (returned != threads) fibers = {};  // some are left in the middle of this kernel
  return returned == threads;
}

}  // namespace braid
