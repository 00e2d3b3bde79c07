#include "backend/cpu/products/matrix_product.h"

#include "backend/cpu/products/blocked_product.h"

namespace braid {
namespace {

/// Below these, for one matrix of a batch, ATen is as fast or faster.
constexpr int64_t kFewestRows = 4, kFewestColumns = 8, kFewestResults = 512, kFewestMultiplications = 16'384;
/// MKL is tuned for Intel's processors, and a result that is wider than this both ways repays its packing.
constexpr int64_t kWidestOnIntel = 128;

/// The matrices of a tensor's last two dimensions.
template <class Number>
Batch<Number> batch_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {{tensor.data_ptr<float>(), tensor.stride(-2), tensor.stride(-1)}, tensor.dim() == 3 ? tensor.stride(0) : 0};
}

}  // namespace

bool kernels_suit(const MatrixOperands& operands) {
  const int64_t rows = operands.left.size(-2), depth = operands.left.size(-1), columns = operands.right.size(-1);
  if (__builtin_cpu_is("intel") && std::min(rows, columns) > kWidestOnIntel) return false;
  return operands.left.numel() > 0 && rows >= kFewestRows && columns >= kFewestColumns &&
         rows * columns >= kFewestResults && rows * columns * depth >= kFewestMultiplications;
}

void multiply_matrices(const MatrixOperands& operands, const at::Tensor& out, const VectorKernels& kernels) {
  const auto& [left, right, bias] = operands;
  multiply_in_blocks({.batch = out.dim() == 3 ? out.size(0) : 1,
                      .rows = out.size(-2),
                      .depth = left.size(-1),
                      .columns = out.size(-1),
                      .left = batch_of<const float>(left),
                      .right = batch_of<const float>(right),
                      .bias = batch_of<const float>(bias.defined() ? bias.expand(out.sizes()) : bias),
                      .out = batch_of<float>(out)},
                     kernels);
}

}  // namespace braid
