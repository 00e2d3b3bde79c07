#include "backend/cpu/convolutions/geometry.h"

#include <ATen/ceil_div.h>

#include <numeric>

#include "backend/target/target.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// The floats that are worth waking a thread to copy.
constexpr int64_t kFloatsOfAThread = 1 << 14;
/// Pixels that are a multiple of this apart fall into few sets of the cache, so a copy spreads them by a line.
constexpr int64_t kCrowdingChannels = 256;
/// A long line is copied in pieces of this many pixels, which stay in cache while they are transposed.
constexpr int64_t kPixelsOfAPiece = 256;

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
    if (std::ranges::any_of(window, [](const Slide& slide) { return slide.taps.count == 0; })) continue;
    const Slide& slide = window[dim];
    for (const int64_t tap : {int64_t{0}, slide.taps.count - 1}) {
      first = std::min(first, slide.input_at(0, tap));
      last = std::max(last, slide.input_at(slide.outputs.count - 1, tap));
    }
  }
  return {first, last + 1 - first};
}

}  // namespace

Images::Images(const at::Tensor& tensor)
    : start(tensor), batch{tensor.size(0), tensor.stride(0)}, channels{tensor.size(1), tensor.stride(1)} {
  for (int d = 0; d < kSpatialDims; ++d) {
    const int64_t dim = tensor.dim() - kSpatialDims + d;
    space[d] = dim > 1 ? Walk::Axis{tensor.size(dim), tensor.stride(dim)} : Walk::Axis{1, 0};
  }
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
      in_planes ? !original.start.is_narrow && original.space[2].stride == 1 : original.has_float_pixels();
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
  const Elements corner(memory_.mutable_data(), /*narrow=*/false);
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
  const int64_t grain = at::ceil_div(kFloatsOfAThread, std::min(width, kPixelsOfAPiece) * channels);
  share_out(images * reach[0].count * reach[1].count * pieces, grain, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) copy_piece(k / pieces, k % pieces);
  });
}

}  // namespace braid
