#pragma once

#include <c10/core/Stream.h>

#include "backend/cuda/products/product_library.h"
#include "backend/cuda/replay/gpu.h"

namespace braid {

Gpu& cuda_gpu();
/// It makes its handle at the first product, on the thread that runs that.
ProductLibrary& cublas_lt();

/// Later work on one stream waits for the work that is now on another.
void order_after(const c10::Stream& earlier, const c10::Stream& later);

}  // namespace braid
