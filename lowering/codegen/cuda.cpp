// The "cuda" codegen: kernels from NVRTC, launched on the current stream.

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <unordered_map>

#include "lowering/codegen/cuda_launcher.h"
#include "lowering/codegen/kernel_cache.h"
#include "lowering/codegen/nvrtc.h"
#include "lowering/codegen/parallel_build.h"
#include "lowering/stats.h"

namespace braid {
namespace {

struct Binary {
  std::string name, cubin;
  /// Loaded at the first launch, by the thread that has the CUDA context.
  cudaKernel_t kernel = nullptr;
};

class CudaCodegen final : public CudaLauncher {
 public:
  int64_t multiprocessors() const override {
    static const int count = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    return count;
  }

  /// A plan's first run is never captured, and so neither is this allocation.
  char* workspace() const override {
    static void* const memory = [] {
      void* allocated = nullptr;
      C10_CUDA_CHECK(cudaMalloc(&allocated, kCudaWorkspaceBytes));
      C10_CUDA_CHECK(cudaMemsetAsync(allocated, 0, kCudaWorkspaceBytes, c10::cuda::getCurrentCUDAStream()));
      return allocated;
    }();
    return static_cast<char*>(memory);
  }

  void launch(const CudaEntry& entry, CudaLaunch& launch) const override {
    Binary& binary = *static_cast<Binary*>(entry.binary);
    if (binary.kernel == nullptr) {
      cudaLibrary_t library = nullptr;
      C10_CUDA_CHECK(cudaLibraryLoadData(&library, binary.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      C10_CUDA_CHECK(cudaLibraryGetKernel(&binary.kernel, library, binary.name.c_str()));
    }
    c10::SmallVector<void*, 32> parameters;
    for (size_t k = 0; k < (launch.is_batch ? 1 : launch.words.size()); ++k) parameters.push_back(&launch.words[k]);
    C10_CUDA_CHECK(cudaLaunchKernel(binary.kernel, dim3(launch.blocks, launch.splits), dim3(launch.threads),
                                    parameters.data(), 0, c10::cuda::getCurrentCUDAStream()));
  }

  size_t compile(const std::vector<CudaEntry*>& entries) override {
    const cudaDeviceProp* gpu = at::cuda::getDeviceProperties(backing_device_index());
    const int architecture = 10 * gpu->major + gpu->minor;
    const std::string toolchain = kernel_cache::key(nvrtc_toolchain(architecture), kCudaPrelude);
    std::unordered_map<Binary*, const std::string*> wanted;
    for (CudaEntry* entry : entries) {
      const std::string key = kernel_cache::key(toolchain, entry->text);
      Binary& binary = binaries_.try_emplace(key, Binary{key, ""}).first->second;
      entry->binary = &binary;
      if (binary.cubin.empty()) wanted.emplace(&binary, &entry->text);
    }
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
  std::unordered_map<std::string, Binary> binaries_;
};

const bool cuda_is_registered = register_codegen("cuda", Target::Cuda, [] { return std::make_unique<CudaCodegen>(); });

}  // namespace
}  // namespace braid
