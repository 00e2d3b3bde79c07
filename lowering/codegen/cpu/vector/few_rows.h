#pragma once

#include <cstdint>

namespace braid {

/// Where the lanes of a product with few rows run along its columns, so many terms are summed before they are added to
/// the result. The precompiled loops and the kernels of prologues must agree on it.
constexpr int64_t kFewRowsBandTerms = 8;

/// Where they run along the terms, it reads a few columns side by side. Those are far apart, so that each goes on into
/// its neighbour as one long stream: on a Zen 3, memory serves adjacent ones of 2 KiB only half as fast. Each stream is
/// fetched this far ahead.
constexpr int64_t kFewRowsBytesAhead = 512;

}  // namespace braid
