#include <ATen/ceil_div.h>

#include "backend/cpu/convolutions/sliding.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid::planewise {
namespace {

/// With more channels in a group, a product fills its lanes or shares its loads better.
constexpr int64_t kMostChannels = 4;
/// A shorter line would leave too many lanes idle.
constexpr int64_t kShortestLine = 8;
/// A line is cut into pieces of at most this many pixels, so that a long signal is shared among threads.
constexpr int64_t kMostPixelsOfAPiece = 1024;
/// The multiplications that are worth waking a thread for.
constexpr int64_t kWorkOfAThread = 1 << 17;

/// For each channel of the output, all the terms of its first pixel.
std::vector<WeighedTap> list_taps(const Images& in, const Filters& filters, const Window& window) {
  Walk weights{filters.groups, filters.out_channels, filters.in_channels};
  Walk inputs{{filters.groups.size, filters.in_channels.size * in.channels.stride},
              {filters.out_channels.size, 0},
              {filters.in_channels.size, in.channels.stride}};
  Elements first_weight = filters.start;
  int64_t first_input = 0;
  for (int d = 0; d < kSpatialDims; ++d) {
    if (window[d].taps.count == 0) return {};
    weights.add_inner(window[d].taps.in(filters.taps[d]));
    inputs.add_inner({window[d].taps.count, window[d].dilation * in.space[d].stride});
    first_weight = first_weight + window[d].taps.first * filters.taps[d].stride;
    first_input += window[d].first_input * in.space[d].stride;
  }
  std::vector<float> values(weights.size());
  Matrices{first_weight, {}, {}, weights}.read(0, {0, 1}, {0, weights.size()}, Block({values.data(), 0, 1}));
  std::vector<WeighedTap> taps(values.size());
  for (int64_t k = 0; k < std::ssize(taps); ++k) taps[k] = {first_input + inputs.offset_of(k), values[k]};
  return taps;
}

void slide_window(const Sliding& sliding, const Images& in, const Window& window, c10::ArrayRef<float> biases,
                  PixelsDone done) {
  const std::vector<WeighedTap> taps = list_taps(in, sliding.filters, window);
  const Images& out = sliding.out;
  const int64_t channels = out.channels.size, terms = std::ssize(taps) / channels, width = window[2].outputs.count;
  Walk input_lines{in.batch}, output_lines{out.batch};
  Elements first_output = out.start + window[2].outputs.first * out.space[2].stride;
  for (int d = 0; d < kSpatialDims - 1; ++d) {
    input_lines.add_inner({window[d].outputs.count, window[d].stride * in.space[d].stride});
    output_lines.add_inner(window[d].outputs.in(out.space[d]));
    first_output = first_output + window[d].outputs.first * out.space[d].stride;
  }
  const int64_t pixel_stride = window[2].outputs.in(out.space[2]).stride;
  const bool is_in_place = out.start.are_floats() && pixel_stride == 1;
  const int64_t pieces = at::ceil_div(width, kMostPixelsOfAPiece);
  const int64_t threads = threads_for(input_lines.size() * width * std::ssize(taps), kWorkOfAThread);
  share_out(input_lines.size() * pieces, threads, [&](int64_t begin, int64_t end) {
    std::array<float, kMostPixelsOfAPiece> scratch;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t line = task / pieces;
      const Range pixels = Range::part_of(width, kMostPixelsOfAPiece, task % pieces);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Elements place =
            first_output + (output_lines.offset_of(line) + pixels.first * pixel_stride + channel * out.channels.stride);
        kernels().sum_in_plane(in.start.floats() + input_lines.offset_of(line) + pixels.first,
                               taps.data() + channel * terms, terms, biases[channel],
                               is_in_place ? place.floats() : scratch.data(), pixels.count);
        if (!is_in_place) copy_block(Block({scratch.data(), 0, 1}), {place, 0, pixel_stride}, 1, pixels.count);
      }
      done({line * width + pixels.first, pixels.count}, {0, channels});
    }
  });
}

}  // namespace

bool suits(const Filters& filters, c10::ArrayRef<Window> windows) {
  const auto has_long_lines = [](const Window& window) {
    return window[2].stride == 1 && window[2].outputs.count >= kShortestLine;
  };
  return filters.in_channels.size <= kMostChannels && filters.out_channels.size <= kMostChannels &&
         std::ranges::any_of(filters.taps, [](Walk::Axis taps) { return taps.size > 1; }) &&
         std::ranges::all_of(windows, has_long_lines);
}

void slide(const Sliding& sliding, c10::ArrayRef<Window> windows, PixelsDone done) {
  const PaddedImages in(sliding.in, windows, Arrangement::ByPlane);
  std::vector<float> biases(sliding.out.channels.size);
  if (sliding.bias.data != nullptr)
    copy_block({sliding.bias, 0, sliding.bias_stride}, Block({biases.data(), 0, 1}), 1, std::ssize(biases));
  for (const Window& window : windows) slide_window(sliding, in.images(), window, biases, done);
}

}  // namespace braid::planewise
