#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// A part of the right factor of one product of a batch.
struct Patch {
  int64_t index_in_batch;
  Range terms, columns;
};

/// The words that hold so many terms.
inline int64_t words_of(const Product& product, int64_t terms) {
  return product.is_in_pairs() ? (terms + 1) / 2 : terms;
}

/// Packs it into the scratch memory, which needs room for the patch as floats with its columns rounded up to whole
/// vectors. A factor that is packed already needs none.
void pack(const Product& product, const Patch& patch, float* packed);
/// Where it then lies.
Panels panels_of(const Product& product, const Patch& patch, const float* packed);

/// Spreads the fetching of a patch over the multiplication of another by this many rows.
Lookahead fetching_of(const Product& product, const Patch& patch, const Patch& meanwhile, int64_t rows);

}  // namespace braid
