#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "backend/target/settings.h"

namespace braid {

/// D = A B + bias, in the column-major terms of BLAS. It holds all that the choice of an algorithm depends on.
struct MatrixProduct {
  struct Matrix {
    /// Of the matrix as it is stored.
    int64_t rows = 0, columns = 0, leading_dimension = 0, batch_stride = 0;
    bool is_transposed = false;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
    auto operator<=>(const Matrix&) const = default;
  };
  c10::ScalarType dtype = c10::kFloat;
  bool uses_tf32 = false, has_bias = false, applies_relu = false;
  int64_t batches = 1;
  Matrix a, b, d;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
  auto operator<=>(const MatrixProduct&) const = default;
};

struct ProductAddresses {
  const void* a;
  const void* b;
  const void* bias;
  void* d;
};

/// `out = left @ right + bias` for matrices, or batches of them. The bias may be undefined. Returns nothing for layouts
/// that would need a copy, and for settings that only ATen honours.
std::optional<MatrixProduct> describe_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                                              const at::Tensor& out, const Settings& settings);
ProductAddresses addresses_of(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                              const at::Tensor& out);

/// Of `out`, and of the axis that is summed.
struct ProductSizes {
  int64_t rows, depth, columns;
  bool operator==(const ProductSizes&) const = default;
};

/// The fast kernels for tensor cores need adjacent runs of a multiple of 16 bytes, which a vocabulary of 50,257 is not.
/// Returns the sizes to pad to, if the product is large enough to repay the copies. Assumes: it is no batch.
std::optional<ProductSizes> padding_that_pays(const MatrixProduct& product);

}  // namespace braid
