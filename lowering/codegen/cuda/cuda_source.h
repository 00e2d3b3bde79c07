#pragma once

#include <string>
#include <vector>

#include "lowering/codegen/cuda/cuda_schedule.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// The body of a CUDA kernel and its geometry.
struct CudaSource {
  /// Defines the device function that the macro BODY names. It takes a Place, then 8-byte parameters: the
  /// pointers, the sizes, the scalars, and the counters and partial results of a split reduction.
  std::string body;
  std::vector<std::string> parameter_types;
  std::vector<Sym> sizes;
  int64_t threads = 1;
  bool has_barriers = false;
  Sym blocks;
  /// The most parts that the reduced axes are worth splitting into.
  Sym max_splits = 1;
  /// For one block and one split.
  int64_t partial_bytes = 0;
};

/// Assumes: the kernel went through prepare_for_cuda, and the schedule is valid for it.
CudaSource print_cuda_source(const te::Kernel& kernel, const CudaSchedule& schedule);

extern const char* const kCudaPrelude;

}  // namespace braid
