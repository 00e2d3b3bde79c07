#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <map>

#include "lowering/codegen/cuda/cuda_binary.h"

namespace braid {

/// Launches backend/cuda/dropout/mask_kernel.inc on the current stream. Except for `instance`, the caller holds the
/// RunLock exclusively.
class MaskKernel {
 public:
  struct Kind {
    double probability;
    /// Of the dropout's input.
    c10::ScalarType dtype;
    /// From `mask_group_width`.
    int64_t width;
  };

  /// The first call compiles it, on any thread.
  static MaskKernel& instance();

  /// Fills a dense mask in memory order, stores the scale as a double, and advances the generator.
  void draw(const Kind& kind, const at::Generator& generator, const at::Tensor& mask, const at::Tensor& scale);

  /// PyTorch does not promise which random numbers go to which elements. So the first call for each dtype and width
  /// compares a mask and the generator's offset with ATen's, which waits for the GPU.
  bool matches_aten(c10::ScalarType dtype, int64_t width);

 private:
  MaskKernel();

  CudaBinary binary_;
  std::map<std::pair<c10::ScalarType, int64_t>, bool> verdicts_;
};

}  // namespace braid
