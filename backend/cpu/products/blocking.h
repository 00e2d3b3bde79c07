#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// The rows of a *strip*, which is copied in, multiplied and copied out as a unit. It is a whole number of register
/// tiles, and of cache lines.
constexpr int64_t kStripRows = 48;

/// K is split among tasks only if each gets this many terms, which repays adding up their partial results.
constexpr int64_t kFewestTermsOfATask = 2048;
constexpr int64_t kShortestSharedSum = 2 * kFewestTermsOfATask;

/// How a product is divided into tasks. Every depth is a multiple of the microkernel's partial sums, and any split
/// along K follows from the sizes alone. So the bits do not depend on transposing the product, on its strides or on
/// packing.
struct Blocking {
  int64_t threads;
  /// Of one task. The columns are a whole number of vectors, and of panels if the right factor is packed.
  int64_t rows, columns, depth;
  /// The K extent of one Patch, which is sized to stay in the L2 cache.
  int64_t patch_depth;
  /// A thread keeps all of a task's patches, so that a task that differs only in its rows need not pack them again.
  bool keeps_patches;
};

/// Whether `form` is estimated to be faster than `other`, which is the same product transposed.
bool is_cheaper(const Product& form, const Product& other);
Blocking choose_blocking(const Product& product);

}  // namespace braid
