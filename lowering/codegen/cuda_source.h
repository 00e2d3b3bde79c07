#pragma once

#include <string>
#include <vector>

#include "lowering/codegen/codegen.h"

/// CUDA source and launch geometry, with no CUDA call, so that both are tested on any machine.
namespace braid {

/// A reduction may be split over blocks, which meet in a workspace: zeroed counters, then partial results.
constexpr int64_t kCudaCounters = 4096;
constexpr int64_t kCudaWorkspaceBytes = 4 << 20;

struct CudaLaunch {
  unsigned blocks = 1, splits = 1, threads = 1;
  /// One 8-byte word for each parameter.
  c10::SmallVector<int64_t, 32> arguments;
};

struct CudaSource {
  /// Defines the kernel that the macro KERNEL names.
  std::string text;
  std::vector<Sym> sizes;
  int64_t threads = 1;
  Sym blocks;
  /// The most parts that the reduced axes are worth splitting into.
  Sym max_splits = 1;
  /// For one block and one split.
  int64_t partial_bytes = 0;

  CudaLaunch bind(const Launch& launch, int64_t multiprocessors, void* workspace) const;
};

te::Kernel prepare_for_cuda(const te::Kernel& kernel);
/// Assumes: the kernel went through te::order_loops and prepare_for_cuda.
CudaSource print_cuda_source(const te::Kernel& kernel);

extern const char* const kCudaPrelude;

}  // namespace braid
