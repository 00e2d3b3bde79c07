#include "backend/cuda/products/products.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>
#include <ATen/record_function.h>

#include <bit>
#include <map>

#include "backend/cuda/replay/gpu.h"
#include "backend/target/profiler_range.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Products whose sizes are near, and alike in alignment, have one kind.
MatrixProduct kind_of(MatrixProduct product) {
  for (MatrixProduct::Matrix* matrix : {&product.a, &product.b, &product.d}) {
    for (int64_t* size : {&matrix->rows, &matrix->columns, &matrix->leading_dimension})
      *size = 2 * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(*size))) + (*size % 8 == 0 ? 1 : 0);
  }
  return product;
}

/// cuBLASLt does not promise it, and picks other kernels for other dtypes, sizes and layouts. So each kind of product
/// is tried once, in a section's first run, which is never captured. The trial waits for the GPU.
bool relu_keeps_nan(Gpu& gpu, MatrixProduct product, ProductAddresses addresses, const at::Tensor& bias,
                    const at::Tensor& out) {
  static auto& known = *new std::map<MatrixProduct, bool>;
  const auto [entry, is_new] = known.try_emplace(kind_of(product), false);
  if (is_new) {
    const at::Tensor nans = at::full_like(bias, std::numeric_limits<double>::quiet_NaN());
    addresses.bias = nans.const_data_ptr();
    product.applies_relu = true;
    entry->second = gpu.multiply(product, addresses) && out.isnan().all().item<bool>();
  }
  return entry->second;
}

/// The matrix with zeros after its rows and columns, adjacent along the same axis.
at::Tensor padded(const at::Tensor& matrix, int64_t rows, int64_t columns) {
  if (matrix.size(0) == rows && matrix.size(1) == columns) return matrix;
  if (matrix.stride(1) > matrix.stride(0) && matrix.size(0) > 1) return padded(matrix.t(), columns, rows).t();
  at::Tensor result = at::empty({rows, columns}, matrix.options());
  result.slice(0, matrix.size(0)).zero_();
  result.slice(1, matrix.size(1)).zero_();
  result.narrow(0, 0, matrix.size(0)).narrow(1, 0, matrix.size(1)).copy_(matrix);
  return result;
}

}  // namespace

bool is_plain_product(const Operator& op) {
  const std::string& name = op.schema().name();
  return op.is_declared() && (name == "aten::mm" || name == "aten::addmm" || name == "aten::bmm");
}

bool multiply_on(Gpu& gpu, c10::ArrayRef<c10::IValue> arguments, const at::Tensor& out, bool applies_relu,
                 const Settings& settings) {
  const bool has_bias = arguments.size() > 2;
  if (has_bias && !(arguments[3].toScalar().equal(1) && arguments[4].toScalar().equal(1))) return false;
  const at::Tensor bias = has_bias ? arguments[0].toTensor() : at::Tensor();
  const at::Tensor& left = arguments[has_bias ? 1 : 0].toTensor();
  const at::Tensor& right = arguments[has_bias ? 2 : 1].toTensor();
  const auto multiply = [&](const at::Tensor& a, const at::Tensor& b, const at::Tensor& c, const at::Tensor& d) {
    std::optional<MatrixProduct> product = describe_product(a, b, c, d, settings);
    if (!product) return false;
    RECORD_FUNCTION("braid::cublasLt", c10::ArrayRef<const c10::IValue>());
    const ProfilerRange range("braid::cublasLt");
    const ProductAddresses addresses = addresses_of(a, b, c, d);
    product->applies_relu = applies_relu && has_bias && relu_keeps_nan(gpu, *product, addresses, c, d);
    if (!gpu.multiply(*product, addresses)) return false;
    if (applies_relu && !product->applies_relu) d.relu_();
    return true;
  };
  const std::optional<MatrixProduct> as_given = describe_product(left, right, bias, out, settings);
  if (const std::optional<ProductSizes> sizes =
          as_given && out.dim() == 2 ? padding_that_pays(*as_given) : std::nullopt) {
    const auto [rows, depth, columns] = *sizes;
    const bool fits = out.sizes() == c10::IntArrayRef({rows, columns});
    const at::Tensor result = fits ? out : at::empty({rows, columns}, out.options());
    if (!multiply(padded(left, rows, depth), padded(right, depth, columns),
                  has_bias ? padded(bias.unsqueeze(0), 1, columns).squeeze(0) : bias, result)) {
      return false;
    }
    if (!fits) out.copy_(result.narrow(0, 0, out.size(0)).narrow(1, 0, out.size(1)));
  } else if (!multiply(left, right, bias, out)) {
    return false;
  }
  ++stats().cublaslt_calls;
  return true;
}

}  // namespace braid
