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
  /// If set, the product is added to D, which is float32 even if A and B are narrower.
  bool adds = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted comparison
  auto operator<=>(const MatrixProduct&) const = default;
};

struct ProductAddresses {
  const void* a;
  const void* b;
  const void* bias;
  void* d;
};

/// `out = left @ right + bias`, or `out += left @ right` if it adds, for matrices, or batches of them. The bias may be
/// undefined. Returns nothing for layouts that would need a copy, and for settings that only ATen honours.
std::optional<MatrixProduct> describe_product(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                                              const at::Tensor& out, const Settings& settings, bool adds = false);
ProductAddresses addresses_of(const at::Tensor& left, const at::Tensor& right, const at::Tensor& bias,
                              const at::Tensor& out);

}  // namespace braid
