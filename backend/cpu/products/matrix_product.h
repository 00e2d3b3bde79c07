#pragma once

#include <ATen/core/Tensor.h>

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {

/// Float32 matrices, or batches of them, at any strides. The bias may be undefined, and broadcasts.
struct MatrixOperands {
  at::Tensor left, right, bias;
};

/// Whether the kernels should be faster than ATen at these sizes.
bool kernels_suit(const MatrixOperands& operands);
/// `out = left @ right + bias`.
void multiply_matrices(const MatrixOperands& operands, const at::Tensor& out, const VectorKernels& kernels);

}  // namespace braid
