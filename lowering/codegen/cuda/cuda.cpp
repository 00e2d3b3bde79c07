// The "cuda" codegen: kernels from NVRTC, launched on the current stream.

#include <ATen/ceil_div.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <unordered_map>
#include <unordered_set>

#include "lowering/codegen/build/idle_kernels.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/codegen/cuda/cuda_binary.h"
#include "lowering/codegen/cuda/cuda_launcher.h"

namespace braid {
namespace {

/// Starting NVRTC takes about 30 ms, which is a third of a typical kernel's compile. So kernels share a run, as far as
/// that leaves no thread idle. Each of them loads the code of all, which this bounds.
constexpr size_t kMostKernelsInACompile = 4;

class CudaCodegen final : public CudaLauncher {
 public:
  int64_t multiprocessors() const override {
    static const int count = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    return count;
  }

  /// Allocated in a plan's first run, which is never captured. It bypasses the caching allocator, where it could keep a
  /// large segment from ever being freed.
  char* workspace() const override {
    static void* const memory = [] {
      void* allocated = nullptr;
      if (cudaMalloc(&allocated, kCudaWorkspaceBytes) != cudaSuccess) {
        cudaGetLastError();
        c10::cuda::CUDACachingAllocator::emptyCache();
        C10_CUDA_CHECK(cudaMalloc(&allocated, kCudaWorkspaceBytes));
      }
      C10_CUDA_CHECK(cudaMemsetAsync(allocated, 0, kCudaWorkspaceBytes, c10::cuda::getCurrentCUDAStream()));
      return allocated;
    }();
    return static_cast<char*>(memory);
  }

  std::string machine() const override {
    const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(backing_device_index());
    return c10::str(gpu.name, ' ', gpu.multiProcessorCount, ' ', CudaBinary::toolchain());
  }

  double seconds_of(c10::function_ref<void()> launches) const override {
    constexpr double kMillisecondsPerSecond = 1e3;
    at::cuda::CUDAEvent start(cudaEventDefault), end(cudaEventDefault);
    start.record();
    launches();
    end.record();
    end.synchronize();
    return start.elapsed_time(end) / kMillisecondsPerSecond;
  }

  void launch(const CudaEntry& entry, CudaLaunch& launch) const override {
    c10::SmallVector<void*, 32> parameters;
    for (size_t k = 0; k < (launch.is_batch ? 1 : launch.words.size()); ++k) parameters.push_back(&launch.words[k]);
    static_cast<CudaBinary*>(entry.binary)
        ->launch(dim3(launch.blocks, launch.splits), dim3(launch.threads), parameters.data());
  }

  size_t compile(const std::vector<CudaEntry*>& entries) override {
    std::unordered_set<CudaBinary*> wanted;
    ++builds_;
    for (CudaEntry* entry : entries) {
      Known& known = known_[CudaBinary::name_for(entry->text)];
      if (!known.library) known.library = std::make_shared<CudaBinary>(entry->text);
      known.last_build = builds_;
      entry->binary = known.library.get();
      entry->hold = known.library;
      if (!known.library->has_code()) wanted.insert(known.library.get());
    }
    erase_idle_kernels(known_, kMostIdleKernels);
    std::vector<CudaBinary*> missing;
    for (CudaBinary* binary : wanted) {
      if (!binary->read_from_cache()) missing.push_back(binary);
    }
    const size_t together = std::clamp<size_t>(missing.size() / build_threads(), 1, kMostKernelsInACompile);
    build_in_parallel(at::ceil_div(missing.size(), together), [&](size_t run) {
      const c10::ArrayRef<CudaBinary*> rest = c10::ArrayRef(missing).slice(run * together);
      CudaBinary::compile(rest.slice(0, std::min(together, rest.size())));
    });
    return missing.size();
  }

 private:
  struct Known {
    std::shared_ptr<CudaBinary> library;
    uint64_t last_build = 0;
  };
  std::unordered_map<std::string, Known> known_;
  uint64_t builds_ = 0;
};

const bool cuda_is_registered =
    register_codegen("cuda", TargetKind::Cuda, [] { return std::make_unique<CudaCodegen>(); });

}  // namespace
}  // namespace braid
