#pragma once

#include <ATen/core/ivalue.h>

#include "backend/cpu/convolutions/sliding.h"

namespace braid {

/// A convolution of float32 or bfloat16 tensors that are not empty, in 1 to 3 dimensions. Any strides will do, and
/// adjacent channels are the fastest.
class Convolution {
 public:
  /// Takes ATen's arguments from `stride` to `groups`.
  Convolution(const at::Tensor& weight, c10::ArrayRef<c10::IValue> settings);

  /// Whether `run` tells of the output's pixels by their numbers in the whole of it.
  bool finishes_pixels_in_order() const;
  /// Whether its weight is the right factor of a single product, with the terms in the order in which they lie.
  bool is_one_product() const;
  /// Another with the same layout. Where it is one product, `run` can take that factor packed.
  void set_weight(at::Tensor weight, std::optional<Matrices> packed);
  bool is_transposed() const { return is_transposed_; }
  /// Whether scattering would take many products with hardly any columns, as an inverse Fourier transform of sound
  /// does.
  bool scatters_slowly() const;
  /// The bias may be undefined.
  void run(const at::Tensor& input, const at::Tensor& bias, const at::Tensor& output, PixelsDone done) const;
  void find_input_gradient(const at::Tensor& output_gradient, const at::Tensor& gradient) const;
  void find_weight_gradient(const at::Tensor& output_gradient, const at::Tensor& input,
                            const at::Tensor& gradient) const;

 private:
  /// A convolution gathers, and the gradient of its input scatters. A transposed one does it the other way round.
  enum class Way : bool { Gather, Scatter };

  Filters filters_of(const at::Tensor& weight, Way way) const;
  bool is_depthwise() const;
  void slide(Way way, const at::Tensor& in, const at::Tensor& bias, const at::Tensor& out, PixelsDone done) const;

  at::Tensor weight_;
  std::optional<Matrices> packed_weight_;
  PerDim<Stepping> steps_;
  bool is_transposed_;
  int64_t groups_;
};

}  // namespace braid
