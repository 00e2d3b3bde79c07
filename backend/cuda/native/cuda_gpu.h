#pragma once

#include <c10/core/Stream.h>

#include "backend/cuda/products/product_library.h"
#include "backend/cuda/replay/gpu.h"

namespace braid {

Gpu& cuda_gpu();
/// It makes its handle at the first product, on the thread that runs that.
ProductLibrary& cublas_lt();

/// Has the allocator call interrupt_first_attempt. Assumes: CUDA is initialized.
void watch_for_failed_allocations();

/// Waits for every stream of the current device, which CUDA forbids while one is being captured.
void synchronize_between_captures();

/// One that only Braid has. PyTorch's pool would hand the same stream to the program in time, and a capture would take
/// in the program's work. Assumes: Braid's GPU is the current one.
c10::Stream new_stream();

/// Later work on one stream waits for the work that is now on another.
void order_after(const c10::Stream& earlier, const c10::Stream& later);

}  // namespace braid
