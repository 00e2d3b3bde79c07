// The "cuda" codegen: kernels from NVRTC, launched on the current stream.

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <mutex>
#include <unordered_map>

#include "lowering/codegen/build/idle_kernels.h"
#include "lowering/codegen/build/kernel_cache.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/codegen/cuda/cuda_launcher.h"
#include "lowering/codegen/cuda/nvrtc.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Libraries whose kernels are no longer wanted. The planner's thread leaves them here, since it has no CUDA context.
class RetiredLibraries {
 public:
  static RetiredLibraries& instance() {
    static auto& only = *new RetiredLibraries;  // leaked: a compile may outlive static destructors
    return only;
  }

  void add(cudaLibrary_t library) {
    const std::lock_guard lock(mutex_);
    libraries_.push_back(library);
  }

  /// Assumes: no capture is under way. Their last launches may still be running.
  void unload() {
    const std::lock_guard lock(mutex_);
    if (!libraries_.empty()) c10::cuda::getCurrentCUDAStream().synchronize();
    for (cudaLibrary_t library : std::exchange(libraries_, {})) C10_CUDA_CHECK(cudaLibraryUnload(library));
  }

 private:
  std::mutex mutex_;
  std::vector<cudaLibrary_t> libraries_;
};

struct Binary {
  ~Binary() {
    if (library != nullptr) RetiredLibraries::instance().add(library);
  }

  std::string name, cubin;
  /// Loaded at the first launch, which is never captured, by the thread that has the CUDA context.
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
};

int architecture_of(const cudaDeviceProp& gpu) { return 10 * gpu.major + gpu.minor; }

class CudaCodegen final : public CudaLauncher {
 public:
  int64_t multiprocessors() const override {
    static const int count = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    return count;
  }

  /// A plan's first run is never captured, and so neither is this allocation. The caching allocator could cut it from a
  /// large segment, which would then be kept for good.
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
    return c10::str(gpu.name, ' ', gpu.multiProcessorCount, ' ', nvrtc_toolchain(architecture_of(gpu)));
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
    Binary& binary = *static_cast<Binary*>(entry.binary);
    if (binary.kernel == nullptr) {
      RetiredLibraries::instance().unload();
      C10_CUDA_CHECK(
          cudaLibraryLoadData(&binary.library, binary.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      C10_CUDA_CHECK(cudaLibraryGetKernel(&binary.kernel, binary.library, binary.name.c_str()));
    }
    c10::SmallVector<void*, 32> parameters;
    for (size_t k = 0; k < (launch.is_batch ? 1 : launch.words.size()); ++k) parameters.push_back(&launch.words[k]);
    C10_CUDA_CHECK(cudaLaunchKernel(binary.kernel, dim3(launch.blocks, launch.splits), dim3(launch.threads),
                                    parameters.data(), 0, c10::cuda::getCurrentCUDAStream()));
  }

  size_t compile(const std::vector<CudaEntry*>& entries) override {
    const int architecture = architecture_of(*at::cuda::getDeviceProperties(backing_device_index()));
    const std::string toolchain = kernel_cache::key(nvrtc_toolchain(architecture), kCudaPrelude);
    std::unordered_map<Binary*, const std::string*> wanted;
    ++builds_;
    for (CudaEntry* entry : entries) {
      const std::string key = kernel_cache::key(toolchain, entry->text);
      Known& known = known_[key];
      if (!known.library) known.library = std::make_shared<Binary>();
      known.last_build = builds_;
      Binary& binary = *known.library;
      entry->binary = &binary;
      entry->hold = known.library;
      if (!binary.cubin.empty()) continue;
      binary.name = key;
      wanted.emplace(&binary, &entry->text);
    }
    erase_idle_kernels(known_, kMostIdleKernels);
    std::vector<std::pair<Binary*, const std::string*>> missing;
    for (const auto& [binary, text] : wanted) {
      if (dumping(DumpTopic::Kernel)) dump(binary->name, '\n' + *text);
      binary->cubin = kernel_cache::read(binary->name).value_or("");
      stats().kernels_loaded += binary->cubin.empty() ? 0 : 1;
      if (binary->cubin.empty()) missing.emplace_back(binary, text);
    }
    build_in_parallel(missing.size(), [&](size_t k) {
      Binary& binary = *missing[k].first;
      binary.cubin = compile_cubin(binary.name, *missing[k].second, architecture);
      kernel_cache::publish(binary.cubin, {binary.name});
    });
    return missing.size();
  }

 private:
  struct Known {
    std::shared_ptr<Binary> library;
    uint64_t last_build = 0;
  };
  std::unordered_map<std::string, Known> known_;
  uint64_t builds_ = 0;
};

const bool cuda_is_registered =
    register_codegen("cuda", TargetKind::Cuda, [] { return std::make_unique<CudaCodegen>(); });

}  // namespace
}  // namespace braid
