#pragma once

#include <string>
#include <vector>

namespace braid {

/// NVRTC's version and options, for cache keys.
std::string nvrtc_toolchain(int architecture);

struct NamedKernel {
  std::string name;
  /// As CudaEntry::text.
  std::string source;
};

/// Compiles the CUDA prelude and the kernels to one cubin that runs on sm_<architecture>, or to PTX if that is too new
/// for NVRTC. Needs no GPU and no driver.
std::string compile_cubin(const std::vector<NamedKernel>& kernels, int architecture);

}  // namespace braid
