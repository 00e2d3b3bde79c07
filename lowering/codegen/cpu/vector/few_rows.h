#pragma once

#include <cstdint>

namespace braid {

/// Where a product with few rows is vectorized along N, it sums this many terms before it adds them to the result. The
/// precompiled loops and the kernels of prologues must agree on it.
constexpr int64_t kFewRowsBandTerms = 8;

/// Where it is vectorized along K, it reads a few columns at a time. They lie far apart, so that each continues into
/// its neighbour as one long stream: on a Zen 3, memory serves adjacent columns of 2 KiB only half as fast. Each stream
/// is prefetched this far ahead.
constexpr int64_t kFewRowsBytesAhead = 512;

}  // namespace braid
