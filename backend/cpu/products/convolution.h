#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {

/// A float32 convolution of contiguous tensors, of the two kinds in which oneDNN spends much of its time on changing
/// their layout. A pointwise one is a matrix product, and a depthwise one slides each filter over its plane.
class Convolution {
 public:
  /// Takes the arguments of aten::convolution. Gives nothing for one that is left to ATen.
  static std::optional<Convolution> if_kernels_suit(c10::ArrayRef<c10::IValue> arguments, const VectorKernels& kernels);

  /// `out` is contiguous.
  void run(const at::Tensor& out, const VectorKernels& kernels) const;

 private:
  bool suits_products() const;
  bool suits_planes(const VectorKernels& kernels) const;
  int64_t count(int32_t Slide::*size) const { return int64_t{down_.*size} * across_.*size; }
  const float* bias() const { return bias_.defined() ? bias_.const_data_ptr<float>() : nullptr; }
  void run_as_products(const at::Tensor& out, const VectorKernels& kernels) const;
  void run_as_planes(const at::Tensor& out, const VectorKernels& kernels) const;

  at::Tensor input_, weight_, bias_;
  int64_t groups_ = 1;
  /// In one dimension, an image is one row.
  Slide down_, across_;
};

}  // namespace braid
