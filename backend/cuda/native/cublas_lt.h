#pragma once

#include <cublasLt.h>

#include <map>

#include "backend/cuda/products/product_library.h"

namespace braid {

/// GEMMs through cuBLASLt, which caches the descriptors and the algorithm of each. Building descriptors needs no GPU,
/// so the tests replace only `choose` and `launch`.
class CublasLt : public ProductLibrary {
 public:
  /// The matrix C has no descriptor of its own, because D is passed for it.
  struct Descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, d;
  };

  bool multiply(const MatrixProduct& product, const ProductAddresses& addresses) final;

 private:
  /// In bytes, of A, B, D and the bias.
  using Alignments = std::array<uint32_t, 4>;
  struct Choice {
    Descriptors descriptors;
    std::optional<cublasLtMatmulAlgo_t> algorithm;
  };

  virtual int64_t workspace_bytes() const = 0;
  virtual std::optional<cublasLtMatmulAlgo_t> choose(Descriptors& call, cublasLtMatmulPreference_t preference) = 0;
  virtual cublasStatus_t launch(Descriptors& call, const cublasLtMatmulAlgo_t& algorithm, const void* alpha,
                                const void* beta, const ProductAddresses& at) = 0;

  Choice& find_choice(const MatrixProduct& product, const ProductAddresses& addresses);

  std::map<std::pair<MatrixProduct, Alignments>, Choice> choices_;
};

}  // namespace braid
