#pragma once

#include <c10/core/Storage.h>

#include "backend/cpu/products/matrices.h"

namespace braid {

/// A float32 matrix that is all of a storage, and that products take as their right factor.
struct WeightShape {
  int64_t terms, columns;
  /// True if it is contiguous along N. Otherwise it is contiguous along K, as a linear layer's weight is.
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

/// Notes that a product with this many rows uses the weight. After enough such uses with no other between them, the
/// weight is packed in place. `storage` becomes a Rearranged one, so any other use unpacks it.
WeightInUse use_weight(c10::Storage& storage, const WeightShape& shape, int64_t rows);

}  // namespace braid
