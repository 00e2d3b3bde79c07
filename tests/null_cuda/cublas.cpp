// cuBLAS and cuBLASLt. The descriptors of cuBLASLt are the real ones, which check their attributes without a GPU.

#include <cublasLt.h>

#include "handles.h"

namespace null_cuda {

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
IN_EACH_TYPE(BLAS, gemm_v2) IN_EACH_TYPE(BLAS, gemv_v2) IN_EACH_TYPE(BLAS, gemmStridedBatched)
IN_EACH_TYPE(BLAS, trsm_v2) IN_EACH_TYPE(BLAS, trsmBatched) IN_EACH_TYPE(BLAS, getrfBatched)
IN_EACH_TYPE(INFO_AFTER_SIX, geqrfBatched) IN_EACH_TYPE(INFO_AFTER_NINE, getrsBatched)
IN_EACH_TYPE(INFO_AFTER_NINE, gelsBatched)
BLAS(GemmEx) BLAS(SgemmEx) BLAS(GemmStridedBatchedEx) BLAS(DotEx)
BLAS(Sdot_v2) BLAS(Ddot_v2) BLAS(Cdotu_v2) BLAS(Cdotc_v2) BLAS(Zdotu_v2) BLAS(Zdotc_v2)

FAKE(cublasLtMatmulAlgoGetHeuristic, void* /*handle*/, void* /*operation*/, void* /*a*/, void* /*b*/, void* /*c*/,
     void* /*d*/, void* /*preference*/, int /*wanted*/, cublasLtMatmulHeuristicResult_t* best, int* found) {
  // clang-format on
  *best = {};
  return give(found, 1);
}

FAKE(cublasLtMatmul, void* /*handle*/, void* /*operation*/, void* /*alpha*/, void* a, void* /*a_layout*/, void* b,
     void* /*b_layout*/, void* /*beta*/, void* c, void* /*c_layout*/, void* d, void* /*d_layout*/, void* /*algorithm*/,
     void* workspace, size_t /*workspace_bytes*/, cudaStream_t stream) {
  return library_call(count.blas_calls, "cublasLtMatmul", stream, {a, b, c, d, workspace});
}

}  // namespace null_cuda
