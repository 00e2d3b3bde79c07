// cuSPARSE's handles only. MAGMA, which does some of PyTorch's linear algebra, makes one for each of its queues.

#include "handles.h"

namespace null_cuda {

FAKE(cusparseCreate, Handle** handle) { return make_handle(handle); }
FAKE(cusparseSetStream, Handle* handle, cudaStream_t stream) { return set_stream(handle, stream); }
DOES_NOTHING(cusparseSetPointerMode)
DOES_NOTHING(cusparseDestroy)

}  // namespace null_cuda
