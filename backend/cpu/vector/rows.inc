// Loops over whole rows.

void add_two_rows(const float* a, const float* b, float* sums, int64_t count) {
  for (int64_t k = 0; k < count; k += kLanes)
    store_up_to(sums + k, load_up_to(a + k, count - k) + load_up_to(b + k, count - k), count - k);
}

void add_rows(Source from, Destination to, const RowPair* pairs, int64_t count, int64_t width) {
  // The destination's rows come in no order, so they are fetched this far ahead.
  constexpr int64_t kRowsAhead = 8, kMostFloatsAhead = 8 * kLineFloats;
  for (int64_t k = 0; k < count; ++k) {
    const float* const later = to.from(pairs[least(k + kRowsAhead, count - 1)].to, 0).data;
    for (int64_t column = 0; column < least(width, kMostFloatsAhead); column += kLineFloats)
      __builtin_prefetch(later + column, 1);
    const float* const terms = from.from(pairs[k].from, 0).data;
    float* const sums = to.from(pairs[k].to, 0).data;
    int64_t column = 0;
    for (; column + kLanes <= width; column += kLanes) store(sums + column, load(sums + column) + load(terms + column));
    for (; column < width; ++column) sums[column] += terms[column];
  }
}

template <bool kAbove>
int64_t skip_within(const float* row, int64_t count, float bound) {
  constexpr int64_t kVectorsAtOnce = 4;
  const auto is_within = [&](auto values) { return kAbove ? values <= bound : values >= bound; };
  int64_t done = 0;
  for (; done + kVectorsAtOnce * kLanes <= count; done += kVectorsAtOnce * kLanes) {
    Ints all = is_within(load(row + done));
    for (int64_t k = 1; k < kVectorsAtOnce; ++k) all &= is_within(load(row + done + k * kLanes));
    if (simd::any_lane(~all)) break;
  }
  while (done < count && is_within(row[done])) ++done;
  return done;
}

int64_t skip_unless_beyond(const float* row, int64_t count, float bound, bool is_above) {
  return is_above ? skip_within<true>(row, count, bound) : skip_within<false>(row, count, bound);
}
