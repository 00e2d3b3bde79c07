// A part of kernels.inc: depthwise convolutions, with the lanes along the channels.

/// So many sums are kept side by side, since each must wait for its last term.
constexpr int kSumsAtOnce = 8;

/// All but the last vector of a pixel's channels are whole.
template <bool kIsWhole>
struct Channels {
  Floats load_from(const float* from) const { return kIsWhole ? load(from + first) : load(from + first, mask); }
  void store_to(float* to, Floats values) const {
    if constexpr (kIsWhole) return store(to + first, values);
    store(to + first, values, mask);
  }

  int64_t first;
  Mask mask;
};

template <class Work>
[[gnu::always_inline]] inline void for_each_vector(int64_t channels, const Work& work) {
  int64_t first = 0;
  for (; first + kLanes <= channels; first += kLanes) work(Channels<true>{first, {}});
  if (first < channels) work(Channels<false>{first, first_lanes(channels - first)});
}

/// A group of pixels is read a vector of channels at a time, which the processor cannot foresee. So each vector fetches
/// its share of the memory that the next group covers.
template <int kPixels>
[[gnu::always_inline]] inline void fetch_share(const float* group, int64_t step, int64_t spread, int64_t first_channel) {
  const float* const share = group + kPixels * (step + first_channel * spread);
  for (int64_t k = 0; k < kPixels * kLanes * spread; k += kLineFloats) __builtin_prefetch(share + k, 0, kIntoSecondLevel);
}

/// Does all the whole groups of this many pixels, and leaves the rest to a smaller group.
template <int kPixels = kSumsAtOnce>
void sum_over_taps(PixelRun run, const float* weights, const float* bias, float* out, int64_t out_step) {
  const int64_t spread = kPixels == kSumsAtOnce ? least(run.input_step / run.channels, kPixels) : 0;
  for (; run.pixels >= kPixels; run.pixels -= kPixels) {
    for_each_vector(run.channels, [=](auto channels) {
      for (int64_t line = 0; spread > 0 && line < run.fresh_lines; ++line) {
        fetch_share<kPixels>(run.input + run.taps[run.tap_count - 1].input - line * run.line_stride, run.input_step, spread,
                             channels.first);
      }
      if (spread > 0) fetch_share<kPixels>(out, out_step, 1, channels.first);
      Floats sums[kPixels];
#pragma GCC unroll 8
      for (Floats& sum : sums) sum = bias != nullptr ? channels.load_from(bias) : Floats{};
      for (const Tap* tap = run.taps; tap != run.taps + run.tap_count; ++tap) {
        const Floats weight = channels.load_from(weights + tap->weight);
        const float* from = run.input + tap->input;
#pragma GCC unroll 8
        for (int pixel = 0; pixel < kPixels; ++pixel, from += run.input_step)
          sums[pixel] = multiply_add(channels.load_from(from), weight, sums[pixel]);
      }
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) channels.store_to(out + pixel * out_step, sums[pixel]);
    });
    run.input += kPixels * run.input_step;
    out += kPixels * out_step;
  }
  if constexpr (kPixels > 1) {
    if (run.pixels > 0) sum_over_taps<kPixels / 2>(run, weights, bias, out, out_step);
  }
}

/// A group of pixels, for the vector of channels at which the pointers stand. Bit k of `inside` says whether the k-th
/// column that the group reads exists, which only one at an edge needs to ask.
template <int kTaps, int kStride, int kPixels, bool kIsAtAnEdge>
[[gnu::always_inline]] inline void sum_in_group(const PixelLine& line, const float* input, const float* weights,
                                                Floats start, uint32_t inside, float* out, int64_t out_step) {
  Floats sums[kPixels];
#pragma GCC unroll 8
  for (Floats& sum : sums) sum = start;
  const int64_t column_step = line.column_step, weight_step = line.weight_step;
  for (const Tap* first = line.lines; first != line.lines + line.line_count; ++first) {
    Floats filter[kTaps];
#pragma GCC unroll 8
    for (int tap = 0; tap < kTaps; ++tap) filter[tap] = load(weights + first->weight + tap * weight_step);
    const float* from = input + first->input;
#pragma GCC unroll 32
    for (int column = 0; column < (kPixels - 1) * kStride + kTaps; ++column, from += column_step) {
      asm("" : "+r"(from));  // or the compiler keeps every column's offset on the stack
      if (kIsAtAnEdge && __builtin_expect((inside >> column & 1) == 0, 0)) continue;
      Floats values = load(from);
      asm("" : "+v"(values));  // or it loads them again for each tap
#pragma GCC unroll 8
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const int tap = column - pixel * kStride;
        if (tap >= 0 && tap < kTaps) sums[pixel] = multiply_add(values, filter[tap], sums[pixel]);
      }
    }
  }
#pragma GCC unroll 8
  for (int pixel = 0; pixel < kPixels; ++pixel, out += out_step) store(out, sums[pixel]);
}

/// The last group of pixels, and the last vector of channels, overlap those before them.
template <int kTaps, int kStride, int kPixels>
[[gnu::noinline]] void sum_in_groups(const PixelLine& line, const float* weights, const float* bias, float* out,
                                     int64_t out_step) {
  constexpr int kColumns = (kPixels - 1) * kStride + kTaps;
  const int64_t fresh_lines = least(kStride, line.line_count);
  for (int64_t done = 0; done < line.pixels; done += kPixels) {
    const int64_t pixel = least(done, line.pixels - kPixels), first = line.first_column + pixel * kStride;
    uint32_t inside = 0;
    for (int column = 0; column < kColumns; ++column)
      inside |= static_cast<uint32_t>(first + column >= 0 && first + column < line.columns) << column;
    const float* const group = line.input + pixel * kStride * line.column_step;
    float* const group_out = out + pixel * out_step;
    for (int64_t next = 0; next < line.channels; next += kLanes) {
      const int64_t channel = least(next, line.channels - kLanes);
      for (int64_t k = 1; k <= fresh_lines; ++k)
        fetch_share<kPixels>(group + line.lines[line.line_count - k].input, kStride * line.column_step, kStride, channel);
      fetch_share<kPixels>(group_out, out_step, 1, channel);
      const Floats start = bias != nullptr ? load(bias + channel) : Floats{};
      if (inside == (1U << kColumns) - 1) {
        sum_in_group<kTaps, kStride, kPixels, false>(line, group + channel, weights + channel, start, inside,
                                                     group_out + channel, out_step);
      } else {
        sum_in_group<kTaps, kStride, kPixels, true>(line, group + channel, weights + channel, start, inside,
                                                    group_out + channel, out_step);
      }
    }
  }
}

template <int kTaps = PixelLine::kMostTaps, int kStride = PixelLine::kMostStride>
void sum_along_line(const PixelLine& line, const float* weights, const float* bias, float* out, int64_t out_step) {
  if constexpr (kTaps > PixelLine::kFewestTaps) {
    if (line.taps < kTaps) return sum_along_line<kTaps - 2, kStride>(line, weights, bias, out, out_step);
  }
  if constexpr (kStride > 1) {
    if (line.stride < kStride) return sum_along_line<kTaps, kStride - 1>(line, weights, bias, out, out_step);
  }
  // Of two sizes of groups, one seldom overlaps much.
  constexpr int kFewer = kSumsAtOnce - 1, kHalf = kSumsAtOnce / 2;
  const bool suits_more = line.pixels >= kSumsAtOnce &&
                          ceil_div(line.pixels, kSumsAtOnce) * kSumsAtOnce <= ceil_div(line.pixels, kFewer) * kFewer;
  if (suits_more) return sum_in_groups<kTaps, kStride, kSumsAtOnce>(line, weights, bias, out, out_step);
  if (line.pixels >= kFewer) return sum_in_groups<kTaps, kStride, kFewer>(line, weights, bias, out, out_step);
  if (line.pixels >= kHalf) return sum_in_groups<kTaps, kStride, kHalf>(line, weights, bias, out, out_step);
  sum_in_groups<kTaps, kStride, 1>(line, weights, bias, out, out_step);
}

/// As `sum_over_taps`, for groups of taps. Filters of 3 by 3 are the most common, so the first group has nine.
template <int kTaps = 9>
void sum_over_pixels(PixelRun run, const float* gradient, int64_t gradient_step, float* sums) {
  for (; run.tap_count >= kTaps; run.tap_count -= kTaps, run.taps += kTaps) {
    for_each_vector(run.channels, [=](auto channels) {
      Floats partial[kTaps] = {};
      for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
        const Floats factor = channels.load_from(gradient + pixel * gradient_step);
        const float* const from = run.input + pixel * run.input_step;
#pragma GCC unroll 9
        for (int k = 0; k < kTaps; ++k)
          partial[k] = multiply_add(channels.load_from(from + run.taps[k].input), factor, partial[k]);
      }
#pragma GCC unroll 9
      for (int k = 0; k < kTaps; ++k) {
        float* const sum = sums + run.taps[k].weight;
        channels.store_to(sum, channels.load_from(sum) + partial[k]);
      }
    });
  }
  if constexpr (kTaps > 1) {
    if (run.tap_count > 0) sum_over_pixels<kTaps / 2>(run, gradient, gradient_step, sums);
  }
}
