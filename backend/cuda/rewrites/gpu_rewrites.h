#pragma once

#include "backend/cuda/products/product_library.h"

namespace braid {

/// All that a GPU adds to lowering.
Rewrites gpu_rewrites(ProductLibrary& products, const Settings& settings);

}  // namespace braid
