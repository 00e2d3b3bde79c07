#pragma once

#include "backend/cpu/products/product.h"

namespace braid {

/// The rows that are multiplied at once, between two copies: a whole number of tiles, and of cache lines.
constexpr int64_t kStripRows = 48;

/// How a product is cut into tasks. Each valid blocking computes the same, up to the order of its sums.
struct Blocking {
  int64_t threads;
  /// Of one task. The columns are a whole number of vectors, and of panels if the right factor is packed.
  int64_t rows, columns, depth;
  /// Of one patch, which stays in the second-level cache. Both depths are even.
  int64_t patch_depth;
  /// A thread keeps all of a task's patches, so that a task that differs only in its rows need not pack them again.
  bool keeps_patches;
};

/// Compares two forms of one product.
bool is_cheaper(const Product& form, const Product& other);
Blocking choose_blocking(const Product& product);

}  // namespace braid
