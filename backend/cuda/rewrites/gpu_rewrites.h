#pragma once

#include "backend/cuda/products/product_library.h"
#include "backend/execute/implementation.h"
#include "lowering/plan/rewrites.h"

/// What the CUDA target adds to the making of a plan. The tests' stand-in for it adds the same.
namespace braid {

Implementations gpu_implementations(ProductLibrary& products, const Settings& settings);
Rewrites gpu_rewrites(ProductLibrary& products, const Settings& settings);

}  // namespace braid
