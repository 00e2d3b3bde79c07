#include "backend/cpu/products/matrix_product.h"

#include <ATen/ceil_div.h>

#include "backend/cpu/products/blocked_product.h"

namespace braid {
namespace {

/// Below these, for one matrix of a batch, there is nothing to gain over ATen.
constexpr int64_t kFewestResults = 256, kFewestMultiplications = 16'384;

/// The time to move one element, in vector multiply-adds.
constexpr double kCopyCost = 0.15, kTransposeCost = 0.35;
/// A transposed result is moved once for each patch along the depth.
constexpr int64_t kUsualPatchDepth = 384;

/// The matrices of a tensor's last two dimensions.
struct Stack {
  explicit Stack(const at::Tensor& tensor)
      : first{tensor.data_ptr<float>(), tensor.stride(-2), tensor.stride(-1)},
        step(tensor.dim() == 3 ? tensor.stride(0) : 0) {}
  Stack() = default;

  Destination to_write(int64_t index) const { return {first.data + index * step, first.row_stride, first.column_stride}; }
  Source to_read(int64_t index) const { return {first.data + index * step, first.row_stride, first.column_stride}; }
  Stack transposed() const {
    Stack other = *this;
    other.first = first.transposed();
    return other;
  }
  bool has_adjacent_columns() const { return first.column_stride == 1; }

  Destination first;
  int64_t step = 0;
};

struct Arrangement {
  /// The same numbers, as `outᵀ = rightᵀ @ leftᵀ`. That is how `x @ weight.T` leaves its weight unpacked.
  Arrangement transposed() const {
    return {right.transposed(), left.transposed(), bias.transposed(), out.transposed(), columns, depth, rows};
  }

  double cost(const VectorKernels& kernels) const {
    const auto count = [](int64_t a, int64_t b) { return static_cast<double>(a) * static_cast<double>(b); };
    double total = count(rows, depth) * static_cast<double>(at::ceil_div(columns, kernels.lanes));
    total += count(depth, columns) * (right.has_adjacent_columns() ? kCopyCost : kTransposeCost);
    if (!left.has_adjacent_columns()) total += count(rows, depth) * kCopyCost;
    if (!out.has_adjacent_columns()) total += count(rows, columns * at::ceil_div(depth, kUsualPatchDepth)) * kTransposeCost;
    return total;
  }

  Stack left, right, bias, out;
  int64_t rows, depth, columns;
};

}  // namespace

bool kernels_suit(const MatrixOperands& operands) {
  const int64_t rows = operands.left.size(-2), depth = operands.left.size(-1), columns = operands.right.size(-1);
  return operands.left.numel() > 0 && std::min(rows, columns) > 1 && rows * columns >= kFewestResults &&
         rows * columns * depth >= kFewestMultiplications;
}

void multiply_matrices(const MatrixOperands& operands, const at::Tensor& out, const VectorKernels& kernels) {
  const Arrangement given{Stack(operands.left),
                          Stack(operands.right),
                          operands.bias.defined() ? Stack(operands.bias.expand(out.sizes())) : Stack(),
                          Stack(out),
                          out.size(-2),
                          operands.left.size(-1),
                          out.size(-1)};
  const Arrangement chosen = given.transposed().cost(kernels) < given.cost(kernels) ? given.transposed() : given;
  const auto matrices = [&](int64_t index) {
    return BlockedProduct::Matrices{chosen.left.to_read(index), chosen.bias.to_read(index), chosen.out.to_write(index)};
  };
  const auto pack_right = [&](int64_t index, Patch patch, float* packed) {
    kernels.pack(chosen.right.to_read(index).from(patch.first_row, patch.first_column), patch.rows, patch.columns,
                 packed);
  };
  const int64_t batch = out.dim() == 3 ? out.size(0) : 1;
  multiply_in_blocks({batch, chosen.rows, chosen.depth, chosen.columns, matrices, pack_right}, kernels);
}

}  // namespace braid
