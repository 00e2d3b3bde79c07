#pragma once

#include <cstdint>

/// The innermost loops of float32 products and convolutions, compiled once for each instruction set. They include no
/// other library: an inline function that was compiled for AVX-512 here could stand in for everyone's at link time.
namespace braid {

template <class Number>
struct Strided {
  Number* data = nullptr;
  int64_t row_stride = 0, column_stride = 0;

  /// Always inlined, for the reason above.
  [[gnu::always_inline]] Strided from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  [[gnu::always_inline]] Strided transposed() const { return {data, column_stride, row_stride}; }
};
using Source = Strided<const float>;
using Destination = Strided<float>;

/// A part of a product's right factor.
struct Patch {
  int64_t first_row, rows, first_column, columns;
};

/// Convolutions of fewer dimensions have leading ones of size 1.
constexpr int kSpatialDims = 3;

/// How a convolution's filter slides along one dimension.
struct Slide {
  int32_t input = 1, output = 1, taps = 1, stride = 1, padding = 0, dilation = 1;
};

/// The channels of one dense image, as the matrix that a convolution multiplies by its weights: a row for each channel
/// and tap, and a column for each pixel of the output.
struct UnfoldedImage {
  const float* channels;
  const Slide* slides;
};

/// The largest filter that `convolve_plane` takes, along each dimension.
constexpr int kMostPlaneTaps = 7;

/// A *packed* patch is a series of panels of `panel_columns` columns, each dense and row by row. The last has only as
/// many whole vectors as it needs, filled up with zeros.
struct VectorKernels {
  const char* name;
  int64_t lanes, panel_columns, tile_rows;

  void (*pack)(Source from, int64_t rows, int64_t columns, float* packed);
  void (*pack_unfolded)(UnfoldedImage image, Patch patch, float* packed);
  /// Sets `out` to `left @ packed`, or adds that to it. Its columns are adjacent.
  void (*multiply)(Source left, const float* packed, Destination out, int64_t rows, int64_t depth, int64_t columns,
                   bool adds);
  /// Copies or adds, at any strides.
  void (*move)(Source from, Destination to, int64_t rows, int64_t columns, bool adds);
  /// One channel through one filter. The stride across is 1 or 2.
  void (*convolve_plane)(const float* input, const float* filter, float bias, Slide down, Slide across, float* output);
};

extern const VectorKernels kAvx2Kernels, kAvx512Kernels;

}  // namespace braid
