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

/// The same for groups of taps. Filters of 3 by 3 are the most common, so the first group has nine.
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
