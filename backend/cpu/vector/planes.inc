// A part of kernels.inc: convolutions with few channels, whose lanes run along a line of the image.

/// `read(from)` gives one vector of the input.
template <int kVectors, class Read>
[[gnu::always_inline]] inline void sum_taps_of_vectors(const float* input, const WeighedTap* taps, int64_t count,
                                                       float bias, Floats (&totals)[kVectors], const Read& read) {
  for (Floats& total : totals) total = broadcast(bias);
  for (int64_t first = 0; first < count; first += kLongestSum) {
    Floats sums[kVectors] = {};
    for (const WeighedTap* tap = taps + first; tap != taps + least(first + kLongestSum, count); ++tap) {
      const Floats weight = broadcast(tap->weight);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) sums[v] = multiply_add(read(input + tap->input + v * kLanes), weight, sums[v]);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) totals[v] += sums[v];
  }
}

/// The last group of vectors overlaps the one before it.
template <int kVectors = kSumsAtOnce>
void sum_in_plane(const float* input, const WeighedTap* taps, int64_t count, float bias, float* out, int64_t pixels) {
  constexpr int64_t kPixels = kVectors * kLanes;
  Floats totals[kVectors];
  if (pixels < kPixels) {
    if constexpr (kVectors > 1) return sum_in_plane<kVectors / 2>(input, taps, count, bias, out, pixels);
    sum_taps_of_vectors(input, taps, count, bias, totals, [&](const float* from) { return load_up_to(from, pixels); });
    return store_up_to(out, totals[0], pixels);
  }
  for (int64_t done = 0; done < pixels; done += kPixels) {
    const int64_t pixel = least(done, pixels - kPixels);
    sum_taps_of_vectors(input + pixel, taps, count, bias, totals, [](const float* from) { return load(from); });
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) store(out + pixel + v * kLanes, totals[v]);
  }
}
