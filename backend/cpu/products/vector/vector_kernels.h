#pragma once

#include <cstdint>

/// The innermost loops of float32 products and convolutions, compiled once for each instruction set. They include no
/// other library: an inline function that was compiled for AVX-512 here could stand in for everyone's at link time.
namespace braid {

/// In a line of the cache.
constexpr int64_t kLineFloats = 16;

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

/// How a convolution's filter slides along one dimension.
struct Slide {
  int32_t input = 1, output = 1, taps = 1, stride = 1, padding = 0, dilation = 1;
};

/// A *packed* matrix is a series of panels of `panel_columns` columns, each dense and row by row. The last has only as
/// many whole vectors as it needs, filled up with zeros.
struct VectorKernels {
  const char* name;
  int64_t lanes, panel_columns, tile_rows;
  /// The widest filter that `convolve_plane` takes. It loads the input anew for each tap, and past this oneDNN wins.
  int32_t most_plane_taps;

  void (*pack)(Source from, int64_t rows, int64_t columns, float* packed);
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
