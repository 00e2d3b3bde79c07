#pragma once

namespace braid {

/// The most threads that a block may have on an H100.
constexpr unsigned kMostThreads = 1024;

/// Runs `body` once for each thread of a block, as fibers that take turns at each barrier. `*thread_index` is the
/// number of the one that runs. Returns false if some threads left the kernel while others waited at a barrier.
bool run_block_of_fibers(unsigned threads, void (*body)(), unsigned* thread_index);

/// __syncthreads, for such a body.
void wait_at_barrier();

}  // namespace braid
