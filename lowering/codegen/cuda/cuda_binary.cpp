#include "lowering/codegen/cuda/cuda_binary.h"

#include <ATen/core/functional.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <mutex>

#include "lowering/codegen/build/kernel_cache.h"
#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cuda/cuda_source.h"
#include "lowering/codegen/cuda/nvrtc.h"
#include "lowering/options.h"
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

int backing_architecture() {
  const cudaDeviceProp& gpu = *at::cuda::getDeviceProperties(backing_device_index());
  return 10 * gpu.major + gpu.minor;
}

}  // namespace

CudaBinary::CudaBinary(std::string text) : text_(std::move(text)), name_(name_for(text_)) {
  if (dumping(DumpTopic::Kernel)) dump(name_, '\n' + text_);
}

CudaBinary::~CudaBinary() {
  if (library_ != nullptr) RetiredLibraries::instance().add(library_);
}

std::string CudaBinary::name_for(const std::string& text) {
  // A process has one GPU. Leaked: a compile may outlive static destructors.
  static const auto& all_but_the_text = *new std::string(kernel_cache::key(toolchain(), kCudaPrelude));
  return kernel_cache::key(all_but_the_text, text);
}

std::string CudaBinary::toolchain() { return nvrtc_toolchain(backing_architecture()); }

bool CudaBinary::read_from_cache() {
  code_ = kernel_cache::read(name_).value_or("");
  stats().kernels_loaded += has_code() ? 1 : 0;
  return has_code();
}

void CudaBinary::compile(c10::ArrayRef<CudaBinary*> binaries) {
  const std::vector<NamedKernel> kernels = c10::fmap(binaries, [](const CudaBinary* binary) {
    return NamedKernel{binary->name_, binary->text_};
  });
  const std::string code = compile_cubin(kernels, backing_architecture());
  for (CudaBinary* binary : binaries) binary->code_ = code;
  kernel_cache::publish(code, c10::fmap(binaries, [](const CudaBinary* binary) { return binary->name_; }));
}

void CudaBinary::launch(dim3 blocks, dim3 threads, void** parameters) {
  if (kernel_ == nullptr) {
    RetiredLibraries::instance().unload();
    C10_CUDA_CHECK(cudaLibraryLoadData(&library_, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    C10_CUDA_CHECK(cudaLibraryGetKernel(&kernel_, library_, name_.c_str()));
  }
  C10_CUDA_CHECK(cudaLaunchKernel(kernel_, blocks, threads, parameters, 0, c10::cuda::getCurrentCUDAStream()));
}

}  // namespace braid
