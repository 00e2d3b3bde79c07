#pragma once

#include <c10/core/Storage.h>

#include "backend/cpu/products/matrices.h"

namespace braid {

/// A float32 matrix that is all of a storage, and that products take as their right factor.
struct WeightShape {
  int64_t terms, columns;
  /// Otherwise its terms are, as in a linear layer.
  bool has_adjacent_columns;

  bool operator==(const WeightShape&) const = default;
};

/// What one product reads. It holds the memory, which another thread may meanwhile replace.
struct WeightInUse {
  c10::Storage memory;
  /// Nothing while the memory is plain.
  std::optional<Matrices> packed;
};

/// Whether packing such a weight for good could pay.
bool is_worth_keeping(const WeightShape& shape);

/// Notes a product of so many rows with the weight. Once enough have come with no other use between them, it is packed
/// in place of its plain bytes. Any other use unpacks it: see rearranged.h, one of which `storage` becomes.
WeightInUse use_weight(c10::Storage& storage, const WeightShape& shape, int64_t rows);

}  // namespace braid
