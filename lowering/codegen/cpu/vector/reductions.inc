// A part of library.inc: reductions.

#define FOLD(name) struct fold_##name { template <class V> INLINE V apply(V a, V b) { return op_##name(a, b); } };
FOLD(add) FOLD(mul) FOLD(min) FOLD(max)

template <class Fold, int N, class V> INLINE V fold_bundle(const V* values) {
  if constexpr (N == 1) return *values;
  else return Fold::apply(fold_bundle<Fold, N / 2>(values), fold_bundle<Fold, N - N / 2>(values + N / 2));
}
template <class Fold, class V> INLINE Lane<V> fold_lanes(V x) {
  if constexpr (kLanesOf<V> == 1) return x[0];
  else return fold_lanes<Fold>(Fold::apply(half_of<0>(x), half_of<1>(x)));
}
template <class V> INLINE V first_lanes(V x, Index lanes, V rest) {
  return __builtin_expect(lanes == kLanesOf<V>, 1) ? x : iota<MaskOf<V>>() < (int)lanes ? x : rest;
}

template <class V> INLINE V lanes_from(V x, Index first, V rest) {
  return __builtin_expect(first == 0, 1) ? x : iota<MaskOf<V>>() < (int)first ? rest : x;
}

// Moves a running sum into `settled`, and leaves in its place what that addition rounded away.
template <class V> INLINE void settle(V& running, V& settled) {
  const V sum = settled + running, taken = sum - settled;
  const V rest = (settled - (sum - taken)) + (running - taken);
  running = rest == rest ? rest : V{};  // beside an infinity it is NaN
  settled = sum;
}

// The partial results of a split reduction are whole accumulators.
#define EXCHANGES \
  template <int> METHOD void save(i64* area, Index k) const { ((Accumulator*)area)[k] = *this; } \
  template <int> METHOD void merge(const i64* area, Index k, V) { merge(((const Accumulator*)area)[k]); }
template <class V, class Fold, bool kInDouble = false> struct Accumulator {
  V total;
  METHOD void start(V identity) { total = identity; }
  METHOD void add(V x) { total = Fold::apply(total, x); }
  EXCHANGES
  METHOD void merge(const Accumulator& other) { add(other.total); }
  METHOD V each_lane() const { return total; }
  METHOD V all_lanes() const { return splat<V>(fold_lanes<Fold>(total)); }
};
// Long runs of floats are summed in double, so that the error does not grow with the length.
template <class V> struct Accumulator<V, fold_add, true> {
  typedef Vec<double, kLanesOf<V> / 2> Half;
  Half low, high;
  METHOD void start(V) { low = high = Half{}; }
  METHOD void add(V x) {
    low += convert<Half>(half_of<0>(x));
    high += convert<Half>(half_of<1>(x));
  }
  EXCHANGES
  METHOD void merge(const Accumulator& other) { low += other.low, high += other.high; }
  METHOD V each_lane() const { return __builtin_convertvector(bit_cast<Like<V, double>>(*this), V); }
  METHOD V all_lanes() const { return splat<V>(fold_lanes<fold_add>(low + high)); }
};
