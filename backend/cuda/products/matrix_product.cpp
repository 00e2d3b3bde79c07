#include "backend/cuda/products/matrix_product.h"

#include <ATen/OpMathType.h>

#include <algorithm>

namespace braid {
namespace {

/// A row-major matrix is its own transpose in column-major terms, so BLAS computes out^T = right^T left^T.
std::optional<MatrixProduct::Matrix> transpose_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.is_neg()) return std::nullopt;
  const bool is_batched = tensor.dim() == 3 && tensor.size(0) > 1;
  for (const int64_t adjacent : {-1, -2}) {
    const int64_t other = -3 - adjacent;
    const int64_t rows = tensor.size(adjacent);
    const int64_t columns = tensor.size(other);
    const int64_t leading = columns == 1 ? rows : tensor.stride(other);
    if ((rows > 1 && tensor.stride(adjacent) != 1) || leading < rows || std::max(leading, columns) > INT32_MAX)
      continue;
    return MatrixProduct::Matrix{rows, columns, leading, is_batched ? tensor.stride(0) : 0, adjacent == -2};
  }
  return std::nullopt;
}

bool has_default_precision(c10::ScalarType dtype, const Settings& settings) {
  constexpr auto kDefault = at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK;
  if (dtype == c10::kHalf) return settings.half_reduction == kDefault && !settings.half_accumulation;
  if (dtype == c10::kBFloat16) return settings.bfloat16_reduction == kDefault;
  return dtype == c10::kFloat || dtype == c10::kDouble;
}

}  // namespace

std::optional<MatrixProduct> describe_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                                              const at::Tensor& out, const Settings& settings, bool adds) {
  const c10::ScalarType dtype = left.scalar_type();
  if (out.scalar_type() != (adds ? at::toOpMathType(dtype) : dtype) || right.scalar_type() != dtype ||
      !has_default_precision(dtype, settings))
    return std::nullopt;
  if (bias.defined() && (bias.scalar_type() != dtype || bias.sizes() != c10::IntArrayRef(out.size(-1)) ||
                         !bias.is_contiguous() || bias.is_neg())) {
    return std::nullopt;
  }
  const auto a = transpose_of(right);
  const auto b = transpose_of(left);
  const auto d = transpose_of(out);
  const int64_t batches = out.dim() == 3 ? out.size(0) : 1;
  if (!a || !b || !d || d->is_transposed || batches > INT32_MAX) return std::nullopt;
  const bool uses_tf32 = dtype == c10::kFloat && settings.multiplies_in_tf32();
  return MatrixProduct{dtype, uses_tf32, bias.defined(), false, batches, *a, *b, *d, adds};
}

ProductAddresses addresses_of(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                              const at::Tensor& out) {
  return {right.const_data_ptr(), left.const_data_ptr(), bias.defined() ? bias.const_data_ptr() : nullptr,
          out.mutable_data_ptr()};
}

}  // namespace braid
