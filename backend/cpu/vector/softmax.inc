// A part of kernels.inc: the rows of attention's scores.

constexpr float kInfinity = __builtin_inff();

/// NaN stays. Beyond these limits, which are about those of normal floats, it gives 0 and infinity.
Floats exponential(Floats x) {
  constexpr float kLowest = -87.3F, kHighest = 88.3F, kLog2OfE = 1.44269504F;
  // The first part of log(2) has few enough bits for its multiples to be exact.
  constexpr float kLogOf2High = 0.693359375F, kLogOf2Low = -2.12194440e-4F;
  // Adding this leaves the nearest integer in a float's last bits.
  constexpr float kRounder = 0x1.8p23F;
  constexpr int kFractionBits = 23, kExponentBias = 127, kDegree = 7;

  const Ints vanishes = x < kLowest;
  x = vanishes ? Floats{} : x;
  const Floats shifted = multiply_add(x, broadcast(kLog2OfE), broadcast(kRounder));
  const Floats doublings = shifted - kRounder;
  const Floats rest = multiply_add(doublings, broadcast(-kLogOf2Low), multiply_add(doublings, broadcast(-kLogOf2High), x));
  // Taylor's series, from its last term.
  constexpr float kInverseFactorials[kDegree + 1] = {1,         1,          1.F / 2,    1.F / 6,
                                                     1.F / 24, 1.F / 120, 1.F / 720, 1.F / 5040};
  Floats series = broadcast(kInverseFactorials[kDegree]);
#pragma GCC unroll 8
  for (int power = kDegree - 1; power >= 0; --power)
    series = multiply_add(series, rest, broadcast(kInverseFactorials[power]));
  const auto scale = reinterpret_cast<Floats>((reinterpret_cast<Words>(shifted) + kExponentBias) << kFractionBits);
  return x > kHighest ? broadcast(kInfinity) : vanishes ? Floats{} : series * scale;
}

float sum_of_lanes(Floats values) {
  float halves[kLanes];
  store(halves, values);
#pragma GCC unroll 4
  for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int lane = 0; lane < half; ++lane) halves[lane] += halves[lane + half];
  }
  return halves[0];
}

/// Lanes past the row's end are masked out.
Floats scaled_and_masked(const float* scores, const float* mask, float scale, int64_t first, int64_t count) {
  const Floats shift = mask != nullptr ? load_up_to(mask + first, count - first) : Floats{};
  const Floats values = multiply_add(load_up_to(scores + first, count - first), broadcast(scale), shift);
  return are_first(count - first) ? values : broadcast(-kInfinity);
}

float softmax(float* scores, const float* mask, float scale, int64_t count) {
  Floats largest = broadcast(-kInfinity);
  for (int64_t k = 0; k < count; k += kLanes) {
    const Floats values = scaled_and_masked(scores, mask, scale, k, count);
    largest = values > largest ? values : largest;
  }
  float peak = -kInfinity;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) peak = largest[lane] > peak ? largest[lane] : peak;
  if (peak == -kInfinity) peak = 0;

  Floats totals{};
  for (int64_t k = 0; k < count; k += kLanes) {
    const Floats values = exponential(scaled_and_masked(scores, mask, scale, k, count) - peak);
    store_up_to(scores + k, values, count - k);
    totals += values;
  }
  const float total = sum_of_lanes(totals);
  if (total == 0) return 0;
  const float share = 1 / total;
  for (int64_t k = 0; k < count; k += kLanes)
    store_up_to(scores + k, load_up_to(scores + k, count - k) * share, count - k);
  return peak + __builtin_logf(total);
}

void repeat_softmax(float* scores, const float* mask, float scale, float logsumexp, int64_t count) {
  for (int64_t k = 0; k < count; k += kLanes)
    store_up_to(scores + k, exponential(scaled_and_masked(scores, mask, scale, k, count) - logsumexp), count - k);
}

void softmax_gradient(const float* weights, float* gradient, float mean, float scale, int64_t count) {
  for (int64_t k = 0; k < count; k += kLanes) {
    const Floats centered = load_up_to(gradient + k, count - k) - mean;
    store_up_to(gradient + k, load_up_to(weights + k, count - k) * centered * scale, count - k);
  }
}

float dot(const float* a, const float* b, int64_t count) {
  Floats sums{};
  for (int64_t k = 0; k < count; k += kLanes)
    sums = multiply_add(load_up_to(a + k, count - k), load_up_to(b + k, count - k), sums);
  return sum_of_lanes(sums);
}
