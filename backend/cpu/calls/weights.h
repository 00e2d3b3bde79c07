#pragma once

#include "backend/cpu/products/kept_weight.h"
#include "backend/execute/frame.h"

namespace braid {

/// The operand that a product or a convolution takes as its right factor.
struct Weight {
  /// It has the operand's sizes and strides. Its elements may be read only if there is no packed form.
  at::Tensor tensor;
  std::optional<Matrices> packed = std::nullopt;
};

/// Keeps it packed if it is older than the graph, and a whole, dense matrix with this dimension for its columns and all
/// the others for its terms.
Weight weight_of(const Frame& frame, size_t operand, int64_t column_dim, int64_t rows);

}  // namespace braid
