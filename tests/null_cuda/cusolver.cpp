// cuSOLVER's dense routines. Their `info` reads as zero, which is success.

#define DISABLE_CUSOLVER_DEPRECATED
#include <cusolverDn.h>

#include <cstdarg>
#include <type_traits>

#include "handles.h"

namespace null_cuda {
namespace {

/// A routine's size query has its results among many other parameters, so the real prototype picks them out: they are
/// the last `int*`, or else every `size_t*`.
template <class... Parameters>
void answer_size_query(cusolverStatus_t (* /*prototype*/)(cusolverDnHandle_t, Parameters...), va_list arguments) {
  constexpr bool kHasByteCounts = (std::is_same_v<Parameters, size_t*> || ...);
  int* element_count = nullptr;
  const auto take = [&]<class Parameter>(std::type_identity<Parameter> /*type*/) {
    void* word = va_arg(arguments, void*);  // every parameter is an integer or a pointer
    if constexpr (std::is_same_v<Parameter, size_t*>) *static_cast<size_t*>(word) = 1;
    if constexpr (std::is_same_v<Parameter, int*>) element_count = static_cast<int*>(word);
  };
  (take(std::type_identity<Parameters>()), ...);
  if (!kHasByteCounts) *element_count = 1;
}

}  // namespace

#define SOLVER(name) LAUNCHES(solver_calls, cusolverDn##name)
#define SIZED_SOLVER(name)                                                     \
  SOLVER(name)                                                                 \
  FAKE(cusolverDn##name##_bufferSize, Handle* handle, ...) {                   \
    va_list arguments;                                                         \
    va_start(arguments, handle);                                               \
    answer_size_query(decltype (&cusolverDn##name##_bufferSize)(), arguments); \
    va_end(arguments);                                                         \
    return 0;                                                                  \
  }
#define SETTING(name) DOES_NOTHING(cusolverDn##name)
// clang-format off
IN_EACH_TYPE(SOLVER, getrs) IN_EACH_TYPE(SOLVER, potrs) IN_EACH_TYPE(SOLVER, potrfBatched)
IN_EACH_TYPE(SOLVER, potrsBatched) SOLVER(Xpotrs)
IN_EACH_TYPE(SIZED_SOLVER, geqrf) IN_EACH_TYPE(SIZED_SOLVER, getrf) IN_EACH_TYPE(SIZED_SOLVER, potrf)
IN_EACH_TYPE(SIZED_SOLVER, sytrf) IN_EACH_TYPE(SIZED_SOLVER, gesvd) IN_EACH_TYPE(SIZED_SOLVER, gesvdj)
IN_EACH_TYPE(SIZED_SOLVER, gesvdjBatched) IN_EACH_TYPE(SIZED_SOLVER, gesvdaStridedBatched)
IN_REAL_AND_COMPLEX(SIZED_SOLVER, orgqr, ungqr) IN_REAL_AND_COMPLEX(SIZED_SOLVER, ormqr, unmqr)
IN_REAL_AND_COMPLEX(SIZED_SOLVER, syevd, heevd) IN_REAL_AND_COMPLEX(SIZED_SOLVER, syevj, heevj)
IN_REAL_AND_COMPLEX(SIZED_SOLVER, syevjBatched, heevjBatched)
SIZED_SOLVER(Xgeev) SIZED_SOLVER(Xgeqrf) SIZED_SOLVER(Xpotrf) SIZED_SOLVER(Xsyevd) SIZED_SOLVER(XsyevBatched)
SIZED_SOLVER(Xsytrs)
SETTING(Destroy) SETTING(CreateParams) SETTING(DestroyParams) SETTING(CreateGesvdjInfo) SETTING(DestroyGesvdjInfo)
SETTING(CreateSyevjInfo) SETTING(DestroySyevjInfo) SETTING(XgesvdjSetMaxSweeps) SETTING(XgesvdjSetSortEig)
SETTING(XgesvdjSetTolerance)

FAKE(cusolverDnCreate, Handle** handle) { return make_handle(handle); }
// clang-format on
FAKE(cusolverDnSetStream, Handle* handle, cudaStream_t stream) { return set_stream(handle, stream); }

}  // namespace null_cuda
