#pragma once

#include "backend/cuda/products/matrix_product.h"

namespace braid {

/// cuBLASLt, or the tests' stand-in for it. Nothing in this folder calls CUDA.
class ProductLibrary {
 public:
  virtual ~ProductLibrary() = default;
  /// Returns false, with nothing run, if it has no algorithm for the product. The caller holds the RunLock exclusively.
  virtual bool multiply(const MatrixProduct& product, const ProductAddresses& addresses) = 0;
};

}  // namespace braid
