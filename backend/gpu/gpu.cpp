#include "backend/gpu/gpu.h"

#include "backend/gpu/graph_cache.h"
#include "backend/target.h"
#if BRAID_WITH_CUDA
#include "backend/cuda/cuda_gpu.h"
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
