#pragma once

#include <cstddef>
#include <map>

/// What device memory holds. Small copies and fills keep their values until the next kernel; all else reads as zero.
namespace null_cuda {

/// Larger copies and fills leave zeros.
constexpr size_t kMostKeptBytes = 64 << 10;

/// Between any two of host and device memory.
void move_bytes(void* to, const void* from, size_t bytes);

void forget_values_at(const void* address, size_t bytes);

/// What a kernel does, since it may write anywhere. Stale bytes that were read as a size, as by nonzero(), would
/// exhaust the host.
void forget_values();

/// By a number of bytes, what the host gets from every read of just that many. Programs branch on what they read, and
/// kernels compute nothing. It starts as NULL_CUDA_ANSWERS has it, as in "1=1,4=4000".
std::map<size_t, long>& answers();

}  // namespace null_cuda
