// A part of library.inc: reductions.

#define FOLD(name) struct fold_##name { template <class V> INLINE V apply(V a, V b) { return op_##name(a, b); } };
FOLD(add) FOLD(mul)
// Between 0 and -0 the sign decides, so that the order of the terms does not.
#define EXTREME_FOLD(name, joins) \
  struct fold_##name { \
    template <class V> INLINE V apply(V a, V b) { \
      if constexpr (kIsFloating<V>) return a == b ? (V)((MaskOf<V>)a joins (MaskOf<V>)b) : op_##name(a, b); \
      else return op_##name(a, b); \
    } \
  };
EXTREME_FOLD(min, |) EXTREME_FOLD(max, &)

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

// The partial results of a split reduction are whole accumulators.
#define EXCHANGES(Self) \
  template <int> METHOD void save(i64* area, Index k) const { ((Self*)area)[k] = *this; } \
  template <int> METHOD void merge(const i64* area, Index k, V) { merge(((const Self*)area)[k]); }
// As te::Folding has them, but a sum in order is a plain one unless it runs along the lanes.
enum Accumulation { kPlain, kWide, kWideForFloats, kLaneByLane };
template <class V, class Fold, Accumulation kHow = kPlain> struct Accumulator {
  V total;
  METHOD void start(V identity) { total = identity; }
  METHOD void add(V x) { total = Fold::apply(total, x); }
  EXCHANGES(Accumulator)
  METHOD void merge(const Accumulator& other) { add(other.total); }
  METHOD V each_lane() const { return total; }
  METHOD V all_lanes() const { return splat<V>(fold_lanes<Fold>(total)); }
};

// Spare lanes hold the identity, and so change nothing. It is never split.
template <class V, class Fold> struct Accumulator<V, Fold, kLaneByLane> {
  Lane<V> total;
  METHOD void start(V identity) { total = identity[0]; }
  METHOD void add(V x) {
#pragma GCC unroll 16
    FOR_LANES(V) total = Fold::apply(total, (Lane<V>)x[l]);
  }
  METHOD V all_lanes() const { return splat<V>(total); }
};

// The wide ones round only at the end. So their error does not grow with their length either.
template <class V, class Fold> struct InDoubles {
  typedef Vec<double, kLanesOf<V> / 2> Half;
  Half low, high;
  METHOD void start(V identity) { low = high = splat<Half>(identity[0]); }
  METHOD void add(V x) {
    low = Fold::apply(low, convert<Half>(half_of<0>(x)));
    high = Fold::apply(high, convert<Half>(half_of<1>(x)));
  }
  EXCHANGES(InDoubles)
  METHOD void merge(const InDoubles& other) { low = Fold::apply(low, other.low), high = Fold::apply(high, other.high); }
  METHOD V each_lane() const { return __builtin_convertvector(bit_cast<Like<V, double>>(*this), V); }
  METHOD V all_lanes() const { return splat<V>(fold_lanes<Fold>(Fold::apply(low, high))); }
};

template <int kApart, class V, int... l> INLINE V swapped(V x, LaneList<l...>) { return __builtin_shufflevector(x, x, (l ^ kApart)...); }
// Doubles have no wider type, so `rest` collects what each step has rounded away. The shorter way misses some of that
// where a term is larger than the total so far.
template <class V, class Fold, bool kIsExact> struct InPairs {
  V total, rest;
  METHOD void start(V identity) { total = identity, rest = V{}; }
  METHOD void add(V x) {
    const V before = total;
    total = Fold::apply(before, x);
    if constexpr (kSame<Fold, fold_mul>) rest = op_fma(rest, x, op_fma(before, x, -total));
    else if constexpr (kIsExact) rest += (before - (total - (total - before))) + (x - (total - before));
    else rest += x - (total - before);
  }
  EXCHANGES(InPairs)
  METHOD void merge(const InPairs& other) {
    const V others_rest = kSame<Fold, fold_mul> ? other.rest * total : other.rest;
    add(other.total);
    rest += others_rest;
  }
  // Beside an infinity the rest is not finite.
  METHOD V each_lane() const { return (rest != 0) & (rest - rest == 0) ? total + rest : total; }
  template <int kApart = kLanesOf<V> / 2> METHOD V all_lanes() const {
    if constexpr (kApart == 0) return splat<V>(each_lane()[0]);
    else {
      InPairs pairs = *this;
      pairs.merge({swapped<kApart>(total, kFirst<kLanesOf<V>>), swapped<kApart>(rest, kFirst<kLanesOf<V>>)});
      return pairs.template all_lanes<kApart / 2>();
    }
  }
};

template <class V, class Fold, bool kOfFloats = kIsFloat<V>> struct WideOf { typedef InDoubles<V, Fold> type; };
template <class V, class Fold> struct WideOf<V, Fold, false> { typedef InPairs<V, Fold, true> type; };
template <class V, class Fold> struct Accumulator<V, Fold, kWide> : WideOf<V, Fold>::type {};
template <class V, class Fold> struct Accumulator<V, Fold, kWideForFloats> : InPairs<V, Fold, false> {};
