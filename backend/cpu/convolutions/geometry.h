#pragma once

#include <c10/core/Storage.h>

#include <array>
#include <vector>

#include "backend/calls/convolution.h"
#include "backend/cpu/products/matrices.h"

namespace braid {

/// A convolution over fewer dimensions has sizes of 1 in the first.
constexpr int kSpatialDims = 3;
template <class Each>
using PerDim = std::array<Each, kSpatialDims>;

/// A batch of images, or of filters.
struct Images {
  explicit Images(const Array& array);

  /// Float32, with adjacent channels.
  bool has_float_pixels() const { return start.are_floats() && (channels.stride == 1 || channels.size == 1); }
  /// All the pixels of the batch, as one index.
  Walk pixels() const { return {batch, space[0], space[1], space[2]}; }

  Elements start;
  Walk::Axis batch, channels;
  PerDim<Walk::Axis> space;
};

using calls::Stepping;

/// Evenly spaced positions along a dimension.
struct Spaced {
  int64_t count, first, step;

  /// The same positions, in elements of a tensor.
  Walk::Axis in(const Walk::Axis& axis) const { return {count, step * axis.stride}; }
};

/// How a filter slides along one dimension. Output o is the sum over the taps t of the tap's weight times the input at
/// `first_input + o * stride + t * dilation`, which counts as 0 outside the image. The dilation may be negative.
struct Slide {
  int64_t input_at(int64_t output, int64_t tap) const { return first_input + output * stride + tap * dilation; }
  /// The taps of an output that fall inside an image of this size.
  Range taps_inside(int64_t output, int64_t size) const;
  Slide part(Range some_outputs, Range some_taps) const;

  Spaced outputs, taps;
  int64_t first_input, stride, dilation;
};
using Window = PerDim<Slide>;

/// The window of an ordinary convolution, which has all the outputs and all the taps.
Window gathering_window(const PerDim<Stepping>& steps, const Images& filters, const Images& out);
/// A transposed convolution is one ordinary convolution for each output position modulo the stride, each with a subset
/// of the taps. So no zeros are inserted between the inputs.
std::vector<Window> scattering_windows(const PerDim<Stepping>& steps, const Images& filters, const Images& out);

/// Whether zero padding as far as these windows reach would take far more memory than the images, as under a large
/// dilation. The next two functions then split the windows into equivalent ones that need no padding.
bool has_costly_border(const Images& in, c10::ArrayRef<Window> windows);
/// Each has the outputs for which the same taps are inside the image.
std::vector<Window> cut_by_outputs(const Images& in, c10::ArrayRef<Window> windows);
/// Each has one tap, and the outputs for which that is inside the image, or none.
std::vector<Window> cut_by_taps(const Images& in, const Window& window);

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
