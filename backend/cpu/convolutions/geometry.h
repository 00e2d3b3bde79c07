#pragma once

#include <array>
#include <vector>

#include "backend/cpu/products/matrices.h"

namespace braid {

/// A convolution over fewer dimensions has sizes of 1 in the first.
constexpr int kSpatialDims = 3;
template <class Each>
using PerDim = std::array<Each, kSpatialDims>;

/// A batch of images, or of filters.
struct Images {
  explicit Images(const at::Tensor& tensor);

  /// Float32, with adjacent channels.
  bool has_float_pixels() const { return !start.is_narrow && (channels.stride == 1 || channels.size == 1); }
  /// Through the whole batch.
  Walk pixels() const { return {batch, space[0], space[1], space[2]}; }

  Elements start;
  Walk::Axis batch, channels;
  PerDim<Walk::Axis> space;
};

/// A convolution's arguments along one dimension.
struct Stepping {
  int64_t stride = 1, padding = 0, dilation = 1;
};

/// Evenly spaced positions along a dimension.
struct Spaced {
  int64_t count, first, step;

  /// The same positions, in elements of a tensor.
  Walk::Axis in(const Walk::Axis& axis) const { return {count, step * axis.stride}; }
};

/// How a filter slides along one dimension. The o-th of `outputs` sums over the t-th of `taps` times the input at
/// `first_input + o * stride + t * dilation`, which counts as 0 outside the image. The dilation may be negative.
struct Slide {
  int64_t input_at(int64_t output, int64_t tap) const { return first_input + output * stride + tap * dilation; }

  Spaced outputs, taps;
  int64_t first_input, stride, dilation;
};
using Window = PerDim<Slide>;

/// That of a convolution itself.
Window gathering_window(const PerDim<Stepping>& steps, const Images& filters, const Images& out);
/// A transposed convolution is one convolution for each remainder of an output's position by the stride, with some of
/// the taps, or none. So no input is spread out with zeros.
std::vector<Window> scattering_windows(const PerDim<Stepping>& steps, const Images& filters, const Images& out);

enum class Arrangement : bool { ByPixel, ByPlane };

/// Float32 images with adjacent channels or adjacent pixels, and with a border of zeros as far as these windows reach.
/// It copies them if it must.
class PaddedImages {
 public:
  /// The sizes stay those of the original, so the border lies at negative positions and past the end.
  PaddedImages(const Images& original, c10::ArrayRef<Window> windows, Arrangement arrangement = Arrangement::ByPixel);
  static bool need_a_border(const Images& original, c10::ArrayRef<Window> windows);

  const Images& images() const { return images_; }

 private:
  c10::Storage memory_;
  Images images_;
};

}  // namespace braid
