#pragma once

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {

/// Those of the instruction set that ATen chose for its own kernels. Null without AVX2.
const VectorKernels* vector_kernels();

/// Matrices of one layout, `step` floats apart.
template <class Number>
struct Batch {
  Strided<Number> first;
  int64_t step = 0;

  Strided<Number> at(int64_t index) const { return {first.data + index * step, first.row_stride, first.column_stride}; }
  Batch transposed() const { return {first.transposed(), step}; }
  bool has_adjacent_columns() const { return first.column_stride == 1; }
};

/// `out = left @ right + bias` for each of a batch. The right factor is packed a patch at a time, and the left one is
/// read where it lies.
struct BlockedProduct {
  int64_t batch, rows, depth, columns;
  /// The bias has no data if there is none.
  Batch<const float> left, right, bias;
  Batch<float> out;

  /// The same numbers, as `out.T = right.T @ left.T`. That is how `x @ weight.T` leaves its weight unpacked.
  BlockedProduct transposed() const {
    return {batch, columns, depth, rows, right.transposed(), left.transposed(), bias.transposed(), out.transposed()};
  }
};

/// Computes it, or its transposed form if that is cheaper. No size may be 0.
void multiply_in_blocks(const BlockedProduct& given, const VectorKernels& kernels);

}  // namespace braid
