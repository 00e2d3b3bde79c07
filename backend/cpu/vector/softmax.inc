// A part of kernels.inc: the rows of attention's scores.

constexpr float kInfinity = __builtin_inff();

/// NaN stays. Beyond these limits, which are about those of normal floats, it gives 0 and infinity.
[[gnu::always_inline]] inline Floats exponential(Floats x) {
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

/// Replaces each vector of a row with `change(read)`, where `read(any row, idle)` gives that row's vector at the same
/// place, with `idle` in the lanes past its end.
template <class Change>
[[gnu::always_inline]] inline void change_row(float* row, int64_t count, const Change& change) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes)
    store(row + first, change([=](const float* any, float /*idle*/ = 0) { return load(any + first); }));
  if (first == count) return;
  const Mask lanes = first_lanes(count - first);
  const auto read_last = [=](const float* any, float idle = 0) {
    return are_first(count - first) ? load(any + first, lanes) : broadcast(idle);
  };
  store(row + first, change(read_last), lanes);
}

/// Returns the largest, or 0 if all are masked. Idle lanes become -infinity, or NaN at a scale of 0, and never count.
float scale_and_mask(float* scores, const float* mask, float scale, int64_t count) {
  Floats largest = broadcast(-kInfinity);
  change_row(scores, count, [&, idle = scale > 0 ? -kInfinity : kInfinity](auto read) {
    const Floats values = multiply_add(read(scores, idle), broadcast(scale), mask != nullptr ? read(mask) : Floats{});
    largest = values > largest ? values : largest;
    return values;
  });
  float peak = -kInfinity;
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes; ++lane) peak = largest[lane] > peak ? largest[lane] : peak;
  return peak == -kInfinity ? 0 : peak;
}

float softmax(float* scores, const float* mask, float scale, int64_t count) {
  const float peak = scale_and_mask(scores, mask, scale, count);
  Floats totals{};
  change_row(scores, count, [&](auto read) __attribute__((always_inline)) {
    const Floats values = exponential(read(scores, -kInfinity) - peak);
    totals += values;
    return values;
  });
  const float total = sum_of_lanes(totals);
  if (total == 0) return 0;
  change_row(scores, count, [scores, share = 1 / total](auto read) { return read(scores) * share; });
  return peak + __builtin_logf(total);
}

void repeat_softmax(float* scores, const float* mask, float scale, float logsumexp, int64_t count) {
  change_row(scores, count, [=](auto read) __attribute__((always_inline)) {
    return exponential(multiply_add(read(scores), broadcast(scale), mask != nullptr ? read(mask) : Floats{}) - logsumexp);
  });
}

void softmax_gradient(const float* weights, float* gradient, float mean, float scale, int64_t count) {
  change_row(gradient, count, [=](auto read) { return read(weights) * (read(gradient) - mean) * scale; });
}

float dot(const float* a, const float* b, int64_t count) {
  Floats sums{};
  for (int64_t k = 0; k < count; k += kLanes)
    sums = multiply_add(load_up_to(a + k, count - k), load_up_to(b + k, count - k), sums);
  return sum_of_lanes(sums);
}
