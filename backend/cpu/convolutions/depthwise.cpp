#include <ATen/ceil_div.h>

#include "backend/cpu/convolutions/sliding.h"
#include "backend/cpu/products/scratch.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid::depthwise {
namespace {

/// A line of the output is cut into pieces of at most this many pixels, which bounds the length of a gradient's sums.
constexpr int64_t kPixelsOfAPiece = 64;
/// The multiplications that are worth waking a thread for, and worth a task.
constexpr int64_t kWorkOfATask = 1 << 16;
/// Each task of a gradient has sums of its own, so it takes this many pieces where there are enough.
constexpr int64_t kPiecesOfAGradientTask = 32;

/// The weight has a row for each tap, and a column for each channel.
Matrices by_tap(const Filters& filters) {
  return {filters.start, {}, {filters.taps[0], filters.taps[1], filters.taps[2]}, {filters.groups}};
}

/// A part of one line of the output.
struct Piece {
  int64_t image, z, y;
  Range x;
  /// The number of its first pixel among all the window's.
  int64_t first_pixel;
};

/// The pieces of a window's output, and the taps of each. One thread uses it at a time.
class Pieces {
 public:
  Pieces(const Images& in, const Filters& filters, const Window& window)
      : in_(in),
        filters_(filters),
        window_(window),
        in_a_line_(at::ceil_div(window[2].outputs.count, kPixelsOfAPiece)) {}

  int64_t count() const { return in_.batch.size * window_[0].outputs.count * window_[1].outputs.count * in_a_line_; }
  int64_t work_of_each() const {
    int64_t work = std::min(window_[2].outputs.count, kPixelsOfAPiece) * in_.channels.size;
    for (const Slide& slide : window_) work *= std::max<int64_t>(slide.taps.count, 1);
    return work;
  }

  Piece operator[](int64_t number) const {
    const int64_t line = number / in_a_line_, depth = window_[0].outputs.count, height = window_[1].outputs.count;
    const Range x = Range::part_of(window_[2].outputs.count, kPixelsOfAPiece, number % in_a_line_);
    return {line / height / depth, line / height % depth, line % height, x, line * window_[2].outputs.count + x.first};
  }

  /// A row for each of the piece's pixels.
  Block block_in(const Images& out, const Piece& piece) const {
    const PerDim<int64_t> outputs{piece.z, piece.y, piece.x.first};
    int64_t offset = piece.image * out.batch.stride;
    for (int d = 0; d < kSpatialDims; ++d)
      offset += (window_[d].outputs.first + outputs[d] * window_[d].outputs.step) * out.space[d].stride;
    return {out.start + offset, window_[2].outputs.in(out.space[2]).stride, out.channels.stride};
  }

  /// Calls `visit(run, its first pixel in the piece)` for the stretches over which the same taps are inside the image.
  template <class Visit>
  void for_each_run(const Piece& piece, const Visit& visit) {
    PerDim<Range> inside{window_[0].taps_inside(piece.z, in_.space[0].size),
                         window_[1].taps_inside(piece.y, in_.space[1].size)};
    const auto inside_at = [&](int64_t x) { return window_[2].taps_inside(x, in_.space[2].size); };
    for (int64_t x = piece.x.first, end = x; x < piece.x.end(); x = end) {
      inside[2] = inside_at(x);
      while (++end < piece.x.end() && inside_at(end) == inside[2]) {
      }
      list_taps({piece.z, piece.y, x}, inside);
      visit(PixelRun{in_.start.floats() + piece.image * in_.batch.stride, window_[2].stride * in_.space[2].stride,
                     end - x, in_.channels.size, taps_.data(), std::ssize(taps_),
                     taps_.empty() ? 0 : std::min(window_[1].stride, inside[1].count), in_.space[1].stride},
            x - piece.x.first);
    }
  }

  /// Whether `line_of` serves this window.
  bool has_plain_lines() const {
    const Slide& across = window_[2];
    const int64_t taps = across.taps.count;
    return taps % 2 == 1 && taps >= PixelLine::kFewestTaps && taps <= PixelLine::kMostTaps &&
           across.stride <= PixelLine::kMostStride && std::abs(across.dilation) == 1 &&
           in_.channels.size >= kernels().lanes;
  }

  PixelLine line_of(const Piece& piece) {
    const Slide& across = window_[2];
    const int64_t leftmost = across.dilation > 0 ? 0 : across.taps.count - 1;
    const int64_t first_column = across.input_at(piece.x.first, leftmost);
    list_taps({piece.z, piece.y, piece.x.first}, {window_[0].taps_inside(piece.z, in_.space[0].size),
                                                  window_[1].taps_inside(piece.y, in_.space[1].size),
                                                  {leftmost, 1}});
    return {.input = in_.start.floats() + piece.image * in_.batch.stride,
            .lines = taps_.data(),
            .line_count = std::ssize(taps_),
            .taps = across.taps.count,
            .stride = across.stride,
            .weight_step = across.dilation * across.taps.step * in_.channels.size,
            .first_column = first_column,
            .columns = in_.space[2].size,
            .column_step = in_.space[2].stride,
            .pixels = piece.x.count,
            .channels = in_.channels.size};
  }

 private:
  void list_taps(const PerDim<int64_t>& output, const PerDim<Range>& inside) {
    const auto extend = [&](const Tap& outer, int d, int64_t tap) {
      const Slide& slide = window_[d];
      return Tap{outer.input + slide.input_at(output[d], tap) * in_.space[d].stride,
                 outer.weight * filters_.taps[d].size + (slide.taps.first + tap * slide.taps.step) * in_.channels.size};
    };
    taps_.clear();
    for (int64_t z = inside[0].first; z < inside[0].end(); ++z) {
      for (int64_t y = inside[1].first; y < inside[1].end(); ++y) {
        const Tap line = extend(extend({}, 0, z), 1, y);
        for (int64_t x = inside[2].first; x < inside[2].end(); ++x) taps_.push_back(extend(line, 2, x));
      }
    }
  }

  const Images& in_;
  const Filters& filters_;
  const Window& window_;
  int64_t in_a_line_;
  std::vector<Tap> taps_;
};

/// Calls `work(pieces, task, piece)` for every piece. Each task has `per_task` of them, in order.
template <class Work>
void for_each_piece(const Pieces& all, int64_t per_task, const Work& work) {
  const int64_t threads = threads_for(all.count() * all.work_of_each(), kWorkOfATask);
  TaskQueue::run(at::ceil_div(all.count(), per_task), threads, [&](const auto& next) {
    Pieces own = all;
    while (const std::optional<int64_t> task = next()) {
      const Range numbers = Range::part_of(all.count(), per_task, *task);
      for (int64_t number = numbers.first; number < numbers.end(); ++number) work(own, *task, own[number]);
    }
  });
}

/// For a piece of an image whose own pixels are not floats side by side.
Block scratch_piece(int64_t channels) {
  thread_local Scratch<float> scratch;
  return Block({scratch.at_least(kPixelsOfAPiece * channels), channels, 1});
}

}  // namespace

void slide(const Sliding& sliding, c10::ArrayRef<Window> windows, PixelsDone done) {
  const PaddedImages in(sliding.in, /*windows=*/{});
  const Matrices weight = by_tap(sliding.filters);
  const int64_t channels = weight.columns.size(), taps = weight.rows.size();
  Scratch<float> memory;
  float* const weights = memory.at_least((taps + 1) * channels);
  weight.read(0, {0, taps}, {0, channels}, Block({weights, channels, 1}));
  float* const bias = sliding.bias.data != nullptr ? weights + taps * channels : nullptr;
  if (bias != nullptr) copy_block({sliding.bias, 0, sliding.bias_stride}, Block({bias, 0, 1}), 1, channels);

  const bool is_in_place = sliding.out.has_float_pixels();
  for (const Window& window : windows) {
    const Pieces all(in.images(), sliding.filters, window);
    for_each_piece(
        all, at::ceil_div(kWorkOfATask, all.work_of_each()), [&](Pieces& pieces, int64_t, const Piece& piece) {
          const Block place = pieces.block_in(sliding.out, piece), sums = is_in_place ? place : scratch_piece(channels);
          if (pieces.has_plain_lines()) {
            kernels().sum_along_line(pieces.line_of(piece), weights, bias, sums.start.floats(), sums.row_stride);
          } else {
            pieces.for_each_run(piece, [&](const PixelRun& run, int64_t first) {
              kernels().sum_over_taps(run, weights, bias, sums.from(first, 0).start.floats(), sums.row_stride);
            });
          }
          if (!is_in_place) copy_block(sums, place, piece.x.count, channels);
          done({piece.first_pixel, piece.x.count}, {0, channels});
        });
  }
}

void find_filter_gradient(const Sliding& sliding, const Window& window) {
  const PaddedImages in(sliding.in, /*windows=*/{});
  const Matrices weight = by_tap(sliding.filters);
  const int64_t channels = weight.columns.size(), taps = weight.rows.size(), weights = taps * channels;
  const Pieces all(in.images(), sliding.filters, window);
  const int64_t per_task = std::min(kPiecesOfAGradientTask, at::ceil_div(all.count(), available_threads()));
  std::vector<float> sums(at::ceil_div(all.count(), per_task) * weights);

  const bool is_in_place = sliding.out.has_float_pixels();
  for_each_piece(all, per_task, [&](Pieces& pieces, int64_t task, const Piece& piece) {
    const Block place = pieces.block_in(sliding.out, piece), gradient = is_in_place ? place : scratch_piece(channels);
    if (!is_in_place) copy_block(place, gradient, piece.x.count, channels);
    pieces.for_each_run(piece, [&](const PixelRun& run, int64_t first) {
      kernels().sum_over_pixels(run, gradient.from(first, 0).start.floats(), gradient.row_stride,
                                &sums[task * weights]);
    });
  });
  // In pairs, so that the error grows only with the logarithm of their number.
  for (int64_t apart = weights; apart < std::ssize(sums); apart *= 2) {
    for (float* total = sums.data(); total + apart < sums.data() + sums.size(); total += 2 * apart)
      std::transform(total, total + weights, total + apart, total, std::plus());
  }
  weight.write(0, {0, taps}, {0, channels}, Block({sums.data(), channels, 1}));
}

}  // namespace braid::depthwise
