#include "backend/cpu/convolutions/geometry.h"

#include <ATen/ceil_div.h>

#include <numeric>

#include "backend/target/target.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// The floats that are worth waking a thread to copy.
constexpr int64_t kFloatsOfAThread = 1 << 14;
/// Pixels whose stride is a multiple of this fall into few cache sets, so a copy pads each by a cache line.
constexpr int64_t kCrowdingChannels = 256;
/// A long line is copied in pieces of this many pixels, which stay in cache while they are transposed.
constexpr int64_t kPixelsOfAPiece = 256;
/// A border is costly if a copy with it would have this many floats, and this many times the pixels...
constexpr int64_t kFewestFloatsOfACostlyCopy = 1 << 20, kMostPaddedPixelsForEach = 2;
/// ...unless the filter has more taps than this, for which the windows would be many and small.
constexpr int64_t kMostTapsOfCutWindows = 128;

/// Input position x gets the terms (o, t) with `o * stride + t * dilation - padding == x`.
Slide scattering_slide(Stepping step, int64_t taps, int64_t size, int64_t remainder) {
  const int64_t common = std::gcd(step.stride, step.dilation), tap_step = step.stride / common;
  const auto reach_of = [&](int64_t tap) { return remainder + step.padding - tap * step.dilation; };
  int64_t first_tap = 0;
  while (first_tap < taps && reach_of(first_tap) % step.stride != 0) ++first_tap;
  return {.outputs = {at::ceil_div(size - remainder, step.stride), remainder, step.stride},
          .taps = {at::ceil_div(taps - first_tap, tap_step), first_tap, tap_step},
          .first_input = reach_of(first_tap) / step.stride,
          .stride = 1,
          .dilation = -step.dilation / common};
}

/// The positions that the image has or that some window reads.
Range reach_along(int dim, const Images& images, c10::ArrayRef<Window> windows) {
  int64_t first = 0, last = images.space[dim].size - 1;
  for (const Window& window : windows) {
    if (std::ranges::any_of(window, [](const Slide& slide) { return slide.taps.count * slide.outputs.count == 0; }))
      continue;
    const Slide& slide = window[dim];
    for (const int64_t tap : {int64_t{0}, slide.taps.count - 1}) {
      first = std::min(first, slide.input_at(0, tap));
      last = std::max(last, slide.input_at(slide.outputs.count - 1, tap));
    }
  }
  return {first, last + 1 - first};
}

/// Cuts the window along each dimension in turn. `parts_of(slide, size)` gives the parts along one.
template <class PartsOf>
std::vector<Window> cut_along_all(const Images& in, std::vector<Window> windows, const PartsOf& parts_of) {
  for (int d = 0; d < kSpatialDims; ++d) {
    for (Window window : std::exchange(windows, {})) {
      for (const Slide& part : parts_of(window[d], in.space[d].size)) {
        window[d] = part;
        windows.push_back(window);
      }
    }
  }
  return windows;
}

/// The numbers below `count` for which the test holds. Assumes: they are consecutive.
template <class Test>
Range range_where(int64_t count, const Test& holds) {
  int64_t first = 0, end = count;
  while (first < end && !holds(first)) ++first;
  while (first < end && !holds(end - 1)) --end;
  return {first, end - first};
}

}  // namespace

Images::Images(const Array& array)
    : start(array.start), batch{array.sizes[0], array.strides[0]}, channels{array.sizes[1], array.strides[1]} {
  for (int d = 0; d < kSpatialDims; ++d) {
    const int64_t dim = array.dim() - kSpatialDims + d;
    space[d] = dim > 1 ? Walk::Axis{array.sizes[dim], array.strides[dim]} : Walk::Axis{1, 0};
  }
}

Range Slide::taps_inside(int64_t output, int64_t size) const {
  return range_where(taps.count, [&](int64_t tap) { return Range{0, size}.contains(input_at(output, tap)); });
}

Slide Slide::part(Range some_outputs, Range some_taps) const {
  return {{some_outputs.count, outputs.first + some_outputs.first * outputs.step, outputs.step},
          {some_taps.count, taps.first + some_taps.first * taps.step, taps.step},
          input_at(some_outputs.first, some_taps.first),
          stride,
          dilation};
}

bool has_costly_border(const Images& in, c10::ArrayRef<Window> windows) {
  int64_t pixels = 1, padded_pixels = 1, taps = 1;
  for (int d = 0; d < kSpatialDims; ++d) {
    pixels *= in.space[d].size;
    padded_pixels *= reach_along(d, in, windows).count;
    taps *= windows[0][d].taps.count;
  }
  return padded_pixels > kMostPaddedPixelsForEach * pixels && taps <= kMostTapsOfCutWindows &&
         padded_pixels * in.batch.size * in.channels.size >= kFewestFloatsOfACostlyCopy;
}

std::vector<Window> cut_by_outputs(const Images& in, c10::ArrayRef<Window> windows) {
  return cut_along_all(in, windows.vec(), [](const Slide& slide, int64_t size) {
    std::vector<Slide> parts;
    for (int64_t first = 0, end = 0; first < slide.outputs.count; first = end) {
      const Range taps = slide.taps_inside(first, size);
      while (++end < slide.outputs.count && slide.taps_inside(end, size) == taps) continue;
      parts.push_back(slide.part({first, end - first}, taps));
    }
    return parts;
  });
}

std::vector<Window> cut_by_taps(const Images& in, const Window& window) {
  return cut_along_all(in, {window}, [](const Slide& slide, int64_t size) {
    std::vector<Slide> parts;
    for (int64_t tap = 0; tap < slide.taps.count; ++tap) {
      const auto is_inside = [&](int64_t output) { return Range{0, size}.contains(slide.input_at(output, tap)); };
      parts.push_back(slide.part(range_where(slide.outputs.count, is_inside), {tap, 1}));
    }
    return parts;
  });
}

Window gathering_window(const PerDim<Stepping>& steps, const Images& filters, const Images& out) {
  Window window;
  for (int d = 0; d < kSpatialDims; ++d) {
    window[d] = {{out.space[d].size, 0, 1},
                 {filters.space[d].size, 0, 1},
                 -steps[d].padding,
                 steps[d].stride,
                 steps[d].dilation};
  }
  return window;
}

std::vector<Window> scattering_windows(const PerDim<Stepping>& steps, const Images& filters, const Images& out) {
  std::vector<Window> windows(1);
  for (int d = 0; d < kSpatialDims; ++d) {
    std::vector<Window> finer;
    for (Window window : windows) {
      for (int64_t remainder = 0; remainder < std::min(steps[d].stride, out.space[d].size); ++remainder) {
        window[d] = scattering_slide(steps[d], filters.space[d].size, out.space[d].size, remainder);
        finer.push_back(window);
      }
    }
    windows = std::move(finer);
  }
  return windows;
}

bool PaddedImages::need_a_border(const Images& original, c10::ArrayRef<Window> windows) {
  for (int d = 0; d < kSpatialDims; ++d) {
    if (reach_along(d, original, windows).count > original.space[d].size) return true;
  }
  return false;
}

PaddedImages::PaddedImages(const Images& original, c10::ArrayRef<Window> windows, Arrangement arrangement)
    : images_(original) {
  const bool in_planes = arrangement == Arrangement::ByPlane;
  const bool is_arranged =
      in_planes ? original.start.are_floats() && original.space[2].stride == 1 : original.has_float_pixels();
  if (is_arranged && !need_a_border(original, windows)) return;
  // Each plane is copied as an image with one channel.
  const Walk::Axis planes = in_planes ? original.channels : Walk::Axis{1, 0};
  const int64_t channels = original.channels.size / planes.size, images = original.batch.size * planes.size;
  const int64_t pitch = channels + (channels % kCrowdingChannels == 0 ? kLineFloats : 0);
  PerDim<Range> reach{};
  int64_t floats = pitch, origin = 0;
  for (int d = kSpatialDims; d-- > 0; floats *= reach[d].count) {
    reach[d] = reach_along(d, original, windows);
    images_.space[d].stride = floats;
    origin -= reach[d].first * floats;
  }
  images_.batch.stride = planes.size * floats;
  images_.channels.stride = in_planes ? floats : 1;
  memory_ = target().allocate(images * floats * static_cast<int64_t>(sizeof(float)));
  const Elements corner(memory_.mutable_data(), Format::Float32);
  images_.start = corner + origin;

  const Range across = reach[2];
  const int64_t width = original.space[2].size, pieces = at::ceil_div(width, kPixelsOfAPiece);
  const Matrices lines{original.start,
                       {original.batch, planes, original.space[0], original.space[1]},
                       {original.space[2]},
                       {{channels, original.channels.stride}}};
  const auto copy_piece = [&](int64_t line, int64_t piece) {
    const int64_t y = reach[1].first + line % reach[1].count;
    const int64_t z = reach[0].first + line / reach[1].count % reach[0].count;
    const int64_t image = line / reach[1].count / reach[0].count;
    const Block pixels(corner + (line * across.count - across.first) * pitch, pitch, channels > 1 ? 1 : 0);
    const auto clear = [&](Range range) {
      std::fill_n(pixels.from(range.first, 0).start.floats(), range.count * pitch, 0.F);
    };
    if (piece == 0) clear({across.first, -across.first});
    if (piece == pieces - 1) clear({width, across.end() - width});
    const Range own = Range::part_of(width, kPixelsOfAPiece, piece);
    const int64_t depth = original.space[0].size, height = original.space[1].size;
    if (z < 0 || z >= depth || y < 0 || y >= height) return clear(own);
    lines.read((image * depth + z) * height + y, own, {0, channels}, pixels.from(own.first, 0));
  };
  const int64_t threads = threads_for(images * floats, kFloatsOfAThread);
  share_out(images * reach[0].count * reach[1].count * pieces, threads, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) copy_piece(k / pieces, k % pieces);
  });
}

}  // namespace braid
