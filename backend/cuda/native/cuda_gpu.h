#pragma once

#include <c10/core/Stream.h>

#include "backend/cuda/products/product_library.h"
#include "backend/cuda/replay/gpu.h"

namespace braid {

Gpu& cuda_gpu();
/// The cuBLASLt handle is created at the first GEMM, on the thread that runs it.
ProductLibrary& cublas_lt();

/// Has the allocator call interrupt_first_attempt. Assumes: CUDA is initialized.
void watch_for_failed_allocations();

/// Waits for every stream of the current device, which CUDA forbids while one is being captured.
void synchronize_between_captures();

/// Creates a stream that only Braid uses. PyTorch's pool would eventually give the same stream to the user's program,
/// whose work a CUDA graph could then capture. Assumes: Braid's GPU is the current one.
c10::Stream new_stream();

/// Later work on one stream waits for the work that is now on another.
void order_after(const c10::Stream& earlier, const c10::Stream& later);

}  // namespace braid
