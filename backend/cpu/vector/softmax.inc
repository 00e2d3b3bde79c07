// A part of kernels.inc: the rows of attention's scores.

constexpr float kInfinity = __builtin_inff();

/// A weight too small for a normal float is 0, as in eager. Processors can be slow to multiply by the others.
[[gnu::always_inline]] inline Floats exponential(Floats x) {
  constexpr double kLowestNormalPower = -125.9;
  return simd::exponential</*kIsNatural=*/true>(x, kLowestNormalPower);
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

/// Returns the largest. Idle lanes become -infinity, or NaN at a scale of 0, and never count.
float scale_and_mask(float* scores, const float* mask, float scale, int64_t count) {
  Floats largest = broadcast(-kInfinity);
  change_row(scores, count, [&, idle = scale > 0 ? -kInfinity : kInfinity](auto read) {
    const Floats values = multiply_add(read(scores, idle), broadcast(scale), mask != nullptr ? read(mask) : Floats{});
    largest = values > largest ? values : largest;
    return values;
  });
  return simd::fold_lanes<simd::fold_max>(largest);
}

float continue_softmax(float* scores, const float* mask, float scale, int64_t count, SoftmaxSoFar& row) {
  const float largest = scale_and_mask(scores, mask, scale, count), earlier_peak = row.peak;
  row.peak = largest > earlier_peak ? largest : earlier_peak;
  const float base = row.peak == -kInfinity ? 0 : row.peak;
  Floats totals{};
  change_row(scores, count, [&](auto read) __attribute__((always_inline)) {
    const Floats values = exponential(read(scores, -kInfinity) - base);
    totals += values;
    return values;
  });
  const float correction = row.total == 0 ? 1 : exponential(broadcast(earlier_peak - base))[0];
  row.total = row.total * correction + sum_of_lanes(totals);
  return correction;
}

void scale_row(float* row, int64_t count, float factor) {
  change_row(row, count, [=](auto read) { return read(row) * factor; });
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
