#include "backend/cuda/replay/gpu.h"

#include "backend/cuda/replay/graph_cache.h"
#include "backend/target/target.h"
#if BRAID_WITH_CUDA
#include "backend/cuda/native/cuda_gpu.h"
#endif

namespace braid {
namespace {

Gpu*& current_gpu() {
#if BRAID_WITH_CUDA
  static Gpu* current = on_cuda() ? &cuda_gpu() : nullptr;
#else
  static Gpu* current = nullptr;
#endif
  return current;
}

}  // namespace

Gpu* gpu() { return current_gpu(); }

void use_gpu(Gpu* replacement) {
  release_graphs();
  current_gpu() = replacement;
}

}  // namespace braid
