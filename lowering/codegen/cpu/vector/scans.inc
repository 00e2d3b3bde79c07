// A part of library.inc: scans. Each gives the bits of a loop that takes one element after another.

// A step says how a total starts and how it takes the next operands, for a vector or for one number.
struct scan_sum {
  template <class T> static constexpr T kStart = 0;
  template <class V> INLINE V apply(V total, V x) { return total + x; }
};
struct scan_product {
  template <class T> static constexpr T kStart = 1;
  template <class V> INLINE V apply(V total, V x) { return total * x; }
};
template <class T> constexpr T kHighest = __builtin_inf();
template <> constexpr int kHighest<int> = __INT_MAX__;
template <> constexpr i64 kHighest<i64> = __LONG_LONG_MAX__;
struct scan_min {
  template <class T> static constexpr T kStart = kHighest<T>;
  template <class V> INLINE V apply(V least, V x) { return (x <= least) | (x != x) ? x : least; }
};
struct scan_max {
  template <class T> static constexpr T kStart = -kHighest<T> - 1;
  template <class V> INLINE V apply(V most, V x) { return (x >= most) | (x != x) ? x : most; }
};
struct scan_linear {
  template <class T> static constexpr T kStart = 0;
  template <class V> INLINE V apply(V total, V factor, V term) { return total * factor + term; }
};
struct scan_previous;

// Moves the lanes up, and fills the first ones from a vector whose lanes are all equal.
template <int kBy, class V, int... l> INLINE V moved_up(V x, V fill, LaneList<l...>) {
  return __builtin_shufflevector(fill, x, (l < kBy ? l : kLanesOf<V> + l - kBy)...);
}
template <int kBy, class V> INLINE V moved_up(V x, V fill) { return moved_up<kBy>(x, fill, kFirst<kLanesOf<V>>); }
template <class V> INLINE V last_lane(V x) { return spaced<kLanesOf<V> - 1, 0>(x, kFirst<kLanesOf<V>>); }
template <class Step, class V> INLINE V start_of_scan() { return splat<V>(Step::template kStart<Lane<V>>); }

// The scan of one vector from the start, in as few steps as a tree has levels.
template <class Step, int kBy = 1, class V> INLINE V scan_as_tree(V x) {
  if constexpr (kBy == kLanesOf<V>) return x;
  else return scan_as_tree<Step, 2 * kBy>(Step::apply(moved_up<kBy>(x, start_of_scan<Step, V>()), x));
}

// Each of these takes the next vector of a scan. Along a line, lanes past its end spoil only each other.
template <class V, class Step> struct AcrossLines {
  V totals = start_of_scan<Step, V>();
  template <class... Operands> METHOD V next(Operands... operands) { return totals = Step::apply(totals, operands...); }
};
template <class V, class Step> struct LaneByLane {
  Lane<V> total = Step::template kStart<Lane<V>>;
  template <class... Operands> METHOD V next(Operands... operands) {
    V totals{};
#pragma GCC unroll 16
    FOR_LANES(V) totals[l] = total = Step::apply(total, (Lane<V>)operands[l]...);
    return totals;
  }
};
// For steps that never round. No vector waits for the shuffles of the one before.
template <class V, class Step> struct AsTrees {
  V so_far = start_of_scan<Step, V>();
  METHOD V next(V x) {
    const V scanned = scan_as_tree<Step>(x), totals = Step::apply(so_far, scanned);
    so_far = Step::apply(so_far, last_lane(scanned));
    return totals;
  }
};
template <class V, class Step, bool kRounds = kIsFloating<V> && !kSame<Step, scan_min> && !kSame<Step, scan_max>>
struct AlongLine : AsTrees<V, Step> {};
template <class V, class Step> struct AlongLine<V, Step, true> : LaneByLane<V, Step> {};

template <class V, class Step, int kIsAlongLine> struct Scanner : AcrossLines<V, Step> {};
template <class V, class Step> struct Scanner<V, Step, 1> : AlongLine<V, Step> {};
template <class V> struct Scanner<V, scan_previous, 0> {
  V latest{};
  METHOD V next(V x) {
    const V previous = latest;
    latest = x;
    return previous;
  }
};
template <class V> struct Scanner<V, scan_previous, 1> : Scanner<V, scan_previous, 0> {
  METHOD V next(V x) { return moved_up<1>(x, Scanner<V, scan_previous, 0>::next(last_lane(x))); }
};

// Sums of floats are mostly exact in double, and then a tree has the bits of a loop. That is so if each of its totals
// is the one before plus the next term. A line that has failed this once would fail it often, and tries no more.
template <class V> struct SumsOfWidenedFloats {
  AsTrees<V, scan_sum> trees;
  LaneByLane<V, scan_sum> loop;
  bool has_failed = false;
  METHOD V next(V x) {
    if (!has_failed) {
      const V before = trees.so_far, totals = trees.next(x);
      if (__builtin_expect(!any_lane(totals != moved_up<1>(totals, before) + x), 1)) return totals;
      loop.total = before[0];
      has_failed = true;
    }
    return loop.next(x);
  }
};
template <class V, class Step, int kIsAlongLine> struct ScannerOfWidened { typedef Scanner<V, Step, kIsAlongLine> type; };
template <class V> struct ScannerOfWidened<V, scan_sum, 1> { typedef SumsOfWidenedFloats<V> type; };

// For floats whose totals are kept in double. A whole register of them takes two.
template <class V, class Step, int kIsAlongLine> struct WideScanner {
  static constexpr int kParts = 2 * sizeof(V) > kVectorBytes ? 2 : 1;
  typedef Vec<double, kLanesOf<V> / kParts> Wide;
  typename ScannerOfWidened<Wide, Step, kIsAlongLine>::type parts[kIsAlongLine ? 1 : kParts];

  template <class Part> METHOD Part next_part(int part, Part x) { return convert<Part>(parts[kIsAlongLine ? 0 : part].next(convert<Wide>(x))); }
  METHOD V next(V x) {
    if constexpr (kParts == 1) return next_part(0, x);
    else {
      const auto low = next_part(0, half_of<0>(x));
      return joined(low, next_part(1, half_of<1>(x)));
    }
  }
};
