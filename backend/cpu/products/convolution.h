#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {

/// A float32 convolution of contiguous tensors, in one to three dimensions. It changes no layout: a dense or grouped
/// one is a product of the weights and the unfolded image, and a depthwise one slides each filter over its plane.
class Convolution {
 public:
  /// Takes the arguments of aten::convolution. Gives nothing for one that ATen does better, or that is transposed.
  static std::optional<Convolution> if_kernels_suit(c10::ArrayRef<c10::IValue> arguments);

  /// `out` is contiguous.
  void run(const at::Tensor& out, const VectorKernels& kernels) const;

 private:
  bool is_depthwise() const { return weight_.size(1) == 1; }
  bool suits_planes() const;
  bool suits_products() const;
  int64_t count(int32_t Slide::*size) const;
  void run_as_planes(const at::Tensor& out, const VectorKernels& kernels) const;
  void run_as_products(const at::Tensor& out, const VectorKernels& kernels) const;

  at::Tensor input_, weight_, bias_;
  int64_t groups_ = 1;
  std::array<Slide, kSpatialDims> slides_;
};

}  // namespace braid
