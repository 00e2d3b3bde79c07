#pragma once

#include <omp.h>

#include <cstdint>

namespace braid {

constexpr int64_t kCacheLineBytes = 64;

/// Those that the process may run on, which can be far fewer than the machine has.
inline int64_t usable_cores() { return omp_get_num_procs(); }

}  // namespace braid
