#pragma once

#include <c10/core/Allocator.h>

namespace braid {

/// Host memory for backing tensors, handed out much as PyTorch's CUDA allocator does, so that addresses recur and drift
/// as on a GPU.
c10::Allocator& caching_host_allocator();

void empty_host_cache();
/// The most that its segments may add up to from now on, beyond what they do now. Negative for no limit.
void limit_host_memory(int64_t extra_bytes);

}  // namespace braid
