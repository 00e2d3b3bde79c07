// cuBLAS and cuBLASLt. The descriptors of cuBLASLt are the real ones, which check their attributes without a GPU.

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>

#include "handles.h"

namespace null_cuda {
namespace {

/// Reads a descriptor through the real library, which PyTorch has loaded.
template <class Value, class Object, class Attribute>
Value attribute_of(const char* getter, Object object, Attribute attribute) {
  static void* const library = dlopen("libcublasLt.so.13", RTLD_NOW | RTLD_NOLOAD);
  using Getter = cublasStatus_t(Object, Attribute, void*, size_t, size_t*);
  Value value{};
  size_t written = 0;
  reinterpret_cast<Getter*>(dlsym(library, getter))(object, attribute, &value, sizeof(value), &written);
  return value;
}

}  // namespace

FAKE(cublasCreate_v2, Handle** handle) { return make_handle(handle); }
FAKE(cublasLtCreate, Handle** handle) { return make_handle(handle); }
FAKE(cublasSetStream_v2, Handle* handle, cudaStream_t stream) { return set_stream(handle, stream); }
FAKE(cublasGetStream_v2, Handle* handle, cudaStream_t* stream) { return give(stream, handle->stream); }
FAKE(cublasSetMathMode, Handle* handle, int mode) { return give(&handle->math_mode, mode); }
FAKE(cublasGetMathMode, Handle* handle, int* mode) { return give(mode, handle->math_mode); }
FAKE(cublasSetPointerMode_v2, Handle* handle, int mode) { return give(&handle->pointer_mode, mode); }
FAKE(cublasGetPointerMode_v2, Handle* handle, int* mode) { return give(mode, handle->pointer_mode); }
DOES_NOTHING(cublasDestroy_v2)
DOES_NOTHING(cublasLtDestroy)
DOES_NOTHING(cublasSetWorkspace_v2)

#define BLAS(name) LAUNCHES(blas_calls, cublas##name)
// These also have an `info` on the host, after six or nine other parameters.
#define BLAS_WITH_INFO(name, ...)                                          \
  FAKE(cublas##name, Handle* handle, __VA_ARGS__, int* info) {             \
    *info = 0;                                                             \
    return library_call(count.blas_calls, "cublas" #name, handle->stream); \
  }
#define INFO_AFTER_SIX(name) BLAS_WITH_INFO(name, Unread, Unread, Unread, Unread, Unread)
#define INFO_AFTER_NINE(name) BLAS_WITH_INFO(name, Unread, Unread, Unread, Unread, Unread, Unread, Unread, Unread)
// clang-format off
BLAS(Dgemm_v2) BLAS(Cgemm_v2) BLAS(Zgemm_v2) IN_EACH_TYPE(BLAS, gemv_v2) IN_EACH_TYPE(BLAS, gemmStridedBatched)
IN_EACH_TYPE(BLAS, trsm_v2) IN_EACH_TYPE(BLAS, trsmBatched) IN_EACH_TYPE(BLAS, getrfBatched)
IN_EACH_TYPE(INFO_AFTER_SIX, geqrfBatched) IN_EACH_TYPE(INFO_AFTER_NINE, getrsBatched)
IN_EACH_TYPE(INFO_AFTER_NINE, gelsBatched)
BLAS(GemmEx) BLAS(SgemmEx) BLAS(GemmStridedBatchedEx) BLAS(DotEx)
BLAS(Sdot_v2) BLAS(Ddot_v2) BLAS(Cdotu_v2) BLAS(Cdotc_v2) BLAS(Zdotu_v2) BLAS(Zdotc_v2)

    // clang-format on

    FAKE(cublasSgemm_v2, Handle* handle) {
  constexpr int kModeBits = 15;  // the higher ones are flags
  count.tf32_products += (handle->math_mode & kModeBits) == CUBLAS_TF32_TENSOR_OP_MATH ? 1 : 0;
  return library_call(count.blas_calls, "cublasSgemm_v2", handle->stream);
}

/// The algorithm is the alignment that it counts on for the result and the bias.
FAKE(cublasLtMatmulAlgoGetHeuristic, void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/, void* /*c*/,
     void* /*d*/, cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* best,
     int* found) {
  constexpr uint32_t kWidestAccess = 16;
  *best = {};
  best->algo.data[0] =
      std::min(kWidestAccess, attribute_of<uint32_t>("cublasLtMatmulPreferenceGetAttribute", preference,
                                                     CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES));
  return give(found, 1);
}

FAKE(cublasLtMatmul, void* /*handle*/, cublasLtMatmulDesc_t operation, void* /*alpha*/, void* a, void* /*a_layout*/,
     void* b, void* /*b_layout*/, void* /*beta*/, void* c, void* /*c_layout*/, void* d, void* /*d_layout*/,
     const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t /*workspace_bytes*/, cudaStream_t stream) {
  constexpr const char* kGetter = "cublasLtMatmulDescGetAttribute";
  const auto bias = attribute_of<uintptr_t>(kGetter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  if (algorithm != nullptr && bias % algorithm->data[0] != 0) return CUBLAS_STATUS_EXECUTION_FAILED;
  const auto compute = attribute_of<int>(kGetter, operation, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE);
  count.tf32_products += compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? 1 : 0;
  return library_call(count.blas_calls, "cublasLtMatmul", stream, {a, b, c, d, workspace});
}

}  // namespace null_cuda
