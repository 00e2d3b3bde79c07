#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// A cache-sized block of the right factor of one product of a batch, which is packed as a unit.
struct Patch {
  int64_t index_in_batch;
  Range terms, columns;
};

/// How many 32-bit words hold this many terms. Paired bfloat16 has two in each.
inline int64_t words_of(const Product& product, int64_t terms) {
  return product.is_in_pairs() ? (terms + 1) / 2 : terms;
}

/// Packs it into the scratch memory, which needs room for the patch as floats with its columns rounded up to whole
/// vectors. A factor that is packed already needs none.
void pack(const Product& product, const Patch& patch, float* packed);
/// Where the patch lies after `pack`.
Panels panels_of(const Product& product, const Patch& patch, const float* packed);

/// Schedules the prefetches of `patch` evenly over the time that multiplying `meanwhile` by this many rows takes.
Lookahead fetching_of(const Product& product, const Patch& patch, const Patch& meanwhile, int64_t rows);

}  // namespace braid
