#pragma once

#include "backend/cuda/products/matrix_product.h"

namespace braid {

/// Braid's cuBLASLt code, with the library's own descriptors read back and the product computed on the host. It has no
/// algorithm for a size of 13 or without CUDA, and its ReLU loses NaN in float64, so that every path is taken.
bool multiply_on_host(const MatrixProduct& product, const ProductAddresses& addresses);

}  // namespace braid
