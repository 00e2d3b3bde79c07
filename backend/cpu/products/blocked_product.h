#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {

/// Those of the instruction set that ATen chose for its own kernels. Null without AVX2.
const VectorKernels* vector_kernels();

/// `out = left @ right + bias` for each of a batch. Only the right factor is copied, a patch at a time. The left one is
/// read where it lies, so weights that stand there need no packed form.
struct BlockedProduct {
  struct Matrices {
    Source left;
    /// It has no data if there is none.
    Source bias;
    Destination out;
  };

  int64_t batch, rows, depth, columns;
  c10::function_ref<Matrices(int64_t index)> matrices;
  c10::function_ref<void(int64_t index, Patch patch, float* packed)> pack_right;
};

/// No size may be 0.
void multiply_in_blocks(const BlockedProduct& product, const VectorKernels& kernels);

}  // namespace braid
