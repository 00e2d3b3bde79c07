#include "backend/cuda/native/cublas_lt.h"

#include <ATen/OpMathType.h>
#include <ATen/cuda/CUDADataType.h>

#include <bit>

namespace braid {
namespace {

constexpr size_t kMaxChoices = 4096;

void check_lt(cublasStatus_t status) {
  TORCH_CHECK(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt: ", cublasLtGetStatusString(status));
}

/// cuBLASLt insists on each attribute's own width.
template <class T, class Setter, class Object, class Attribute>
void set_attribute(Setter setter, Object object, Attribute attribute, std::type_identity_t<T> value) {
  check_lt(setter(object, attribute, static_cast<const void*>(&value), sizeof(T)));
}

uint32_t alignment_of(const void* address) {
  constexpr uintptr_t kLargest = 256;
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | kLargest);
}

void describe_matrix(cublasLtMatrixLayout_t layout, const MatrixProduct::Matrix& matrix, c10::ScalarType dtype,
                     const MatrixProduct& product) {
  check_lt(cublasLtMatrixLayoutInit(layout, at::cuda::ScalarTypeToCudaDataType(dtype), matrix.rows, matrix.columns,
                                    matrix.leading_dimension));
  if (product.batches == 1) return;
  const auto set = &cublasLtMatrixLayoutSetAttribute;
  set_attribute<int32_t>(set, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product.batches));
  set_attribute<int64_t>(set, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
}

void describe_call(CublasLt::Descriptors& call, const MatrixProduct& product) {
  const bool is_double = product.dtype == c10::kDouble;
  cublasComputeType_t compute = is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
  if (product.uses_tf32) compute = CUBLAS_COMPUTE_32F_FAST_TF32;
  check_lt(cublasLtMatmulDescInit(&call.operation, compute, is_double ? CUDA_R_64F : CUDA_R_32F));
  const auto set = &cublasLtMatmulDescSetAttribute;
  const auto form = [](const MatrixProduct::Matrix& matrix) {
    return matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set_attribute<int32_t>(set, &call.operation, CUBLASLT_MATMUL_DESC_TRANSA, form(product.a));
  set_attribute<int32_t>(set, &call.operation, CUBLASLT_MATMUL_DESC_TRANSB, form(product.b));
  const cublasLtEpilogue_t with_bias = product.applies_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
  const cublasLtEpilogue_t without = product.applies_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  set_attribute<uint32_t>(set, &call.operation, CUBLASLT_MATMUL_DESC_EPILOGUE, product.has_bias ? with_bias : without);
  describe_matrix(&call.a, product.a, product.dtype, product);
  describe_matrix(&call.b, product.b, product.dtype, product);
  describe_matrix(&call.d, product.d, product.adds ? at::toOpMathType(product.dtype) : product.dtype, product);
}

void point_at_bias(CublasLt::Descriptors& call, const void* bias) {
  if (bias == nullptr) return;
  set_attribute<const void*>(&cublasLtMatmulDescSetAttribute, &call.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

}  // namespace

CublasLt::Choice& CublasLt::find_choice(const MatrixProduct& product, const ProductAddresses& addresses) {
  const Alignments aligned{alignment_of(addresses.a), alignment_of(addresses.b), alignment_of(addresses.d),
                           alignment_of(addresses.bias)};
  if (const auto known = choices_.find({product, aligned}); known != choices_.end()) return known->second;
  if (choices_.size() == kMaxChoices) choices_.clear();
  // The entry is added first so that its descriptors never move. After an error it stays, with no algorithm.
  Choice& choice = choices_[{product, aligned}];
  describe_call(choice.descriptors, product);
  point_at_bias(choice.descriptors, addresses.bias);  // the choice depends on its alignment

  cublasLtMatmulPreferenceOpaque_t preference{};
  check_lt(cublasLtMatmulPreferenceInit(&preference));
  const auto set = &cublasLtMatmulPreferenceSetAttribute;
  set_attribute<uint64_t>(set, &preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes());
  set_attribute<uint32_t>(set, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, aligned[0]);
  set_attribute<uint32_t>(set, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, aligned[1]);
  set_attribute<uint32_t>(set, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, aligned[2]);
  // The bias has no attribute of its own, and is read in pieces as wide as the result's.
  set_attribute<uint32_t>(set, &preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
                          std::min(aligned[2], aligned[3]));
  choice.algorithm = choose(choice.descriptors, &preference);
  return choice;
}

bool CublasLt::multiply(const MatrixProduct& product, const ProductAddresses& addresses) {
  Choice& choice = find_choice(product, addresses);
  if (!choice.algorithm) return false;
  point_at_bias(choice.descriptors, addresses.bias);
  const auto launch_with = [&]<class Number>(Number alpha) {
    const Number beta = product.adds ? 1 : 0;
    return launch(choice.descriptors, *choice.algorithm, &alpha, &beta, addresses);
  };
  const cublasStatus_t status = product.dtype == c10::kDouble ? launch_with(1.0) : launch_with(1.0F);
  // The heuristic sometimes offers an algorithm that then refuses the call.
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
    choice.algorithm.reset();
    return false;
  }
  check_lt(status);
  return true;
}

}  // namespace braid
