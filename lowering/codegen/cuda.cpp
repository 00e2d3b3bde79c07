// The "cuda" codegen: kernels from NVRTC, launched on the current stream.

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <unordered_map>

#include "lowering/codegen/cuda_source.h"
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

/// Kernels run one after another on one stream, so they share it. A plan's first run is never captured, and so
/// neither is this allocation.
void* workspace() {
  static void* const memory = [] {
    void* allocated = nullptr;
    C10_CUDA_CHECK(cudaMalloc(&allocated, kCudaWorkspaceBytes));
    C10_CUDA_CHECK(cudaMemsetAsync(allocated, 0, kCudaWorkspaceBytes, c10::cuda::getCurrentCUDAStream()));
    return allocated;
  }();
  return memory;
}

struct CudaKernel final : Executable {
  explicit CudaKernel(CudaSource printed) : source(std::move(printed)) {}

  void run(const Launch& launch) const override {
    static const int multiprocessors = at::cuda::getCurrentDeviceProperties()->multiProcessorCount;
    if (binary->kernel == nullptr) {
      cudaLibrary_t library = nullptr;
      C10_CUDA_CHECK(cudaLibraryLoadData(&library, binary->cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      C10_CUDA_CHECK(cudaLibraryGetKernel(&binary->kernel, library, binary->name.c_str()));
    }
    CudaLaunch bound = source.bind(launch, multiprocessors, workspace());
    c10::SmallVector<void*, 32> parameters;
    for (int64_t& word : bound.arguments) parameters.push_back(&word);
    C10_CUDA_CHECK(cudaLaunchKernel(binary->kernel, dim3(bound.blocks, bound.splits), dim3(bound.threads),
                                    parameters.data(), 0, c10::cuda::getCurrentCUDAStream()));
  }

  CudaSource source;
  Binary* binary = nullptr;
};

class CudaCodegen final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override { return prepare_for_cuda(kernel); }

  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    return std::make_unique<CudaKernel>(print_cuda_source(kernel));
  }

  size_t build(c10::ArrayRef<Executable*> executables) override {
    const cudaDeviceProp* gpu = at::cuda::getDeviceProperties(backing_device_index());
    const int architecture = 10 * gpu->major + gpu->minor;
    const std::string toolchain = kernel_cache::key(nvrtc_toolchain(architecture), kCudaPrelude);
    std::unordered_map<Binary*, const std::string*> wanted;
    for (Executable* executable : executables) {
      auto& kernel = static_cast<CudaKernel&>(*executable);
      const std::string key = kernel_cache::key(toolchain, kernel.source.text);
      kernel.binary = &binaries_.try_emplace(key, Binary{key, ""}).first->second;
      if (kernel.binary->cubin.empty()) wanted.emplace(kernel.binary, &kernel.source.text);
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

const bool registered = register_codegen("cuda", Target::Cuda, [] { return std::make_unique<CudaCodegen>(); });

}  // namespace
}  // namespace braid
