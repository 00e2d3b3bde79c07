#pragma once

#include <c10/util/FunctionRef.h>

#include "backend/cpu/convolutions/geometry.h"
#include "backend/cpu/products/multiply.h"

namespace braid {

/// A convolution's weight, by the role that its axes have in one use.
struct Filters {
  Elements start;
  /// The channels are those of one group.
  Walk::Axis groups, out_channels, in_channels;
  PerDim<Walk::Axis> taps;
};

/// The tensors of filters that slide over images: of a convolution, a transposed one, or the gradient of either's
/// input.
struct Sliding {
  Images in, out;
  Filters filters;
  /// It has no data if there is none.
  Elements bias;
  int64_t bias_stride;
  /// If they are given, the elements of `filters` must not be read.
  std::optional<Matrices> packed_filters = std::nullopt;
  /// The images hold only some rows of the convolution's whole images.
  bool is_part = false;
};

/// Called once for each finished part of the output. Pixels are numbered through the batch, counting only the window's
/// own.
using PixelsDone = c10::function_ref<void(Range pixels, Range channels)>;

/// The windows that together make up one convolution, and for dense filters the GEMM that computes each.
struct Course {
  explicit Course(std::vector<Window> all = {}) : windows(std::move(all)), multipliers(windows.size()) {}

  std::vector<Window> windows;
  std::vector<Multiplier> multipliers;
};

/// As matrix products, with no copy of the input for each tap.
namespace dense {
void slide(const Sliding& sliding, Course& course, PixelsDone done);
/// Reads `out` as the gradient of the output, and writes that of the filters.
void find_filter_gradient(const Sliding& sliding, Course& course);
}  // namespace dense

/// The same where each group has one channel in and one out.
namespace depthwise {
void slide(const Sliding& sliding, c10::ArrayRef<Window> windows, PixelsDone done);
void find_filter_gradient(const Sliding& sliding, const Window& window);
}  // namespace depthwise

/// For the filters of image processing, whose groups have very few channels. It vectorizes along the image's rows.
namespace planewise {
bool suits(const Filters& filters, c10::ArrayRef<Window> windows);
void slide(const Sliding& sliding, c10::ArrayRef<Window> windows, PixelsDone done);
}  // namespace planewise

}  // namespace braid
