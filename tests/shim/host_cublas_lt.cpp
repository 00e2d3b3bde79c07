#include "tests/shim/host_cublas_lt.h"

#if BRAID_WITH_CUDA
#include <ATen/ops/from_blob.h>

#include "backend/cuda/native/cublas_lt.h"

namespace braid {
namespace {

template <class T, class Getter, class Object, class Attribute>
T attribute_of(Getter getter, Object object, Attribute attribute) {
  T value{};
  size_t written = 0;
  TORCH_CHECK(getter(object, attribute, static_cast<void*>(&value), sizeof(T), &written) == CUBLAS_STATUS_SUCCESS);
  return value;
}

/// A batch of column-major matrices.
at::Tensor matrices_at(const void* address, cublasLtMatrixLayout_t layout) {
  const auto get = &cublasLtMatrixLayoutGetAttribute;
  const std::map<uint32_t, c10::ScalarType> dtypes{
      {CUDA_R_16F, c10::kHalf}, {CUDA_R_16BF, c10::kBFloat16}, {CUDA_R_32F, c10::kFloat}, {CUDA_R_64F, c10::kDouble}};
  const auto rows = attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ROWS);
  const auto leading = attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_LD);
  TORCH_CHECK(leading >= rows &&
              attribute_of<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_ORDER) == CUBLASLT_ORDER_COL);
  return at::from_blob(const_cast<void*>(address),
                       {attribute_of<int32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT), rows,
                        attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_COLS)},
                       {attribute_of<int64_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET), 1, leading},
                       dtypes.at(attribute_of<uint32_t>(get, layout, CUBLASLT_MATRIX_LAYOUT_TYPE)));
}

class HostCublasLt final : public CublasLt {
 private:
  int64_t workspace_bytes() const override { return 0; }

  /// The algorithm's words hold the alignments that it was chosen for.
  std::optional<cublasLtMatmulAlgo_t> choose(Descriptors& call, cublasLtMatmulPreference_t preference) override {
    const auto rows = attribute_of<int64_t>(&cublasLtMatrixLayoutGetAttribute, &call.d, CUBLASLT_MATRIX_LAYOUT_ROWS);
    if (rows == 13 || rows == 1501) return std::nullopt;
    const auto get = &cublasLtMatmulPreferenceGetAttribute;
    return cublasLtMatmulAlgo_t{{attribute_of<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                                 attribute_of<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                                 attribute_of<uint32_t>(get, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
  }

  cublasStatus_t launch(Descriptors& call, const cublasLtMatmulAlgo_t& algorithm, const void* alpha, const void* beta,
                        const ProductAddresses& at) override {
    const uint64_t* alignment = algorithm.data;
    for (const void* address : {at.a, at.b, static_cast<const void*>(at.d)}) {
      if (reinterpret_cast<uintptr_t>(address) % *alignment++ != 0) return CUBLAS_STATUS_INVALID_VALUE;
    }
    const auto get = [&]<class T>(T /*type*/, cublasLtMatmulDescAttributes_t attribute) {
      return attribute_of<T>(&cublasLtMatmulDescGetAttribute, &call.operation, attribute);
    };
    const bool is_double = get(0, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == CUDA_R_64F;
    const c10::ScalarType compute =
        get(0, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_64F ? c10::kDouble : c10::kFloat;
    const auto factor = [&](const void* value) {
      return is_double ? *static_cast<const double*>(value) : *static_cast<const float*>(value);
    };
    const auto operand = [&](const void* address, cublasLtMatrixLayout_t layout, cublasLtMatmulDescAttributes_t form) {
      const at::Tensor stored = matrices_at(address, layout).to(compute);
      return get(0, form) == CUBLAS_OP_T ? stored.mT() : stored;
    };
    const at::Tensor d = matrices_at(at.d, &call.d);
    at::Tensor result = operand(at.a, &call.a, CUBLASLT_MATMUL_DESC_TRANSA)
                            .bmm(operand(at.b, &call.b, CUBLASLT_MATMUL_DESC_TRANSB))
                            .mul_(factor(alpha));
    if (result.sizes() != d.sizes()) return CUBLAS_STATUS_INVALID_VALUE;
    if (factor(beta) != 0) result.add_(d, factor(beta));
    const uint32_t epilogue = get(0U, CUBLASLT_MATMUL_DESC_EPILOGUE);
    if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
      void* bias = get(static_cast<void*>(nullptr), CUBLASLT_MATMUL_DESC_BIAS_POINTER);
      result.add_(at::from_blob(bias, {d.size(1), 1}, d.scalar_type()));
    }
    if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0)
      result = is_double ? result.fmax(result.new_zeros({})) : result.relu();
    d.copy_(result);
    return CUBLAS_STATUS_SUCCESS;
  }
};

}  // namespace

bool multiply_on_host(const MatrixProduct& product, const ProductAddresses& addresses) {
  static HostCublasLt library;
  return library.multiply(product, addresses);
}

}  // namespace braid
#else
bool braid::multiply_on_host(const MatrixProduct& /*product*/, const ProductAddresses& /*addresses*/) { return false; }
#endif
