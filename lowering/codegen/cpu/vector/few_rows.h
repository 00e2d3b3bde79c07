#pragma once

#include <cstdint>

namespace braid {

/// Where the lanes of a product with few rows run along its columns, so many terms are summed before they are added to
/// the result. The precompiled loops and the kernels of prologues must agree on it.
constexpr int64_t kFewRowsBandTerms = 8;

}  // namespace braid
