#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// The rows that are multiplied at once, between two copies: a whole number of tiles, and of cache lines.
constexpr int64_t kStripRows = 48;

/// A sum is shared among tasks only if each gets this many terms, which repays adding up their results.
constexpr int64_t kFewestTermsOfATask = 2048;
constexpr int64_t kShortestSharedSum = 2 * kFewestTermsOfATask;

/// How a product is cut into tasks. Its depths are whole numbers of the kernel's sums, and where tasks share a sum
/// follows from the sizes alone. So neither a product's form nor its strides nor a packed factor change its bits.
struct Blocking {
  int64_t threads;
  /// Of one task. The columns are a whole number of vectors, and of panels if the right factor is packed.
  int64_t rows, columns, depth;
  /// Of one patch, which stays in the second-level cache.
  int64_t patch_depth;
  /// A thread keeps all of a task's patches, so that a task that differs only in its rows need not pack them again.
  bool keeps_patches;
};

/// Compares two forms of one product.
bool is_cheaper(const Product& form, const Product& other);
Blocking choose_blocking(const Product& product);

}  // namespace braid
