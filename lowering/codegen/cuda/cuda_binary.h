#pragma once

#include <c10/util/ArrayRef.h>
#include <cuda_runtime_api.h>

#include <string>

namespace braid {

/// One kernel for the backing GPU, from the kernel cache or from NVRTC.
class CudaBinary {
 public:
  /// The text follows the CUDA prelude, and defines the __global__ function that the macro KERNEL names.
  explicit CudaBinary(std::string text);
  CudaBinary(const CudaBinary&) = delete;
  CudaBinary& operator=(const CudaBinary&) = delete;
  ~CudaBinary();

  /// The name in the kernel cache of the binary with this text.
  static std::string name_for(const std::string& text);
  /// NVRTC's version and options for that GPU.
  static std::string toolchain();

  /// These three need no CUDA context. `read_from_cache` or `compile` must succeed before a launch.
  bool has_code() const { return !code_.empty(); }
  bool read_from_cache();
  /// In one run of NVRTC. Each gets the code of all, and finds its own kernel there by name.
  static void compile(c10::ArrayRef<CudaBinary*> binaries);

  /// On the current stream. The first launch loads it, and must not be captured.
  void launch(dim3 blocks, dim3 threads, void** parameters);

 private:
  std::string text_, name_, code_;
  cudaLibrary_t library_ = nullptr;
  cudaKernel_t kernel_ = nullptr;
};

}  // namespace braid
