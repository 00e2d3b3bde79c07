// A part of library.inc: vectors, and what can be said of them without an instruction set. A Bool is a mask of unsigned
// or plain char lanes, all ones or all zeros.
#define INLINE static inline __attribute__((always_inline))
#define METHOD inline __attribute__((always_inline))
#define FOR_LANES(V) for (int l = 0; l < kLanesOf<V>; ++l)

typedef long long i64;
typedef unsigned long long Index;
struct bool8 { unsigned char bits; };
struct half16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };
struct float8_e4m3;
struct float8_e5m2;

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;
template <class T> struct Plain { typedef T type; };
template <class T> struct Plain<T&> : Plain<T> {};
template <class T> struct Plain<T&&> : Plain<T> {};
template <class T> struct Plain<const T> : Plain<T> {};
template <class T, int N> struct VecOf { typedef T type __attribute__((vector_size(sizeof(T) * N))); };
template <class T, int N> using Vec = typename VecOf<T, N>::type;
template <class V> using Lane = typename Plain<decltype(V{}[0])>::type;
template <class V> constexpr int kLanesOf = sizeof(V) / sizeof(Lane<V>);
template <class V, class T> using Like = Vec<T, kLanesOf<V>>;
template <class V> using MaskOf = decltype(V{} < V{});
template <class V> constexpr bool kIsFloat = kSame<Lane<V>, float>;
template <class V> constexpr bool kIsBytes = sizeof(Lane<V>) == 1;
template <class V> constexpr bool kIsFloating = kIsFloat<V> || kSame<Lane<V>, double>;
template <class V> constexpr bool kIsBool = kSame<Lane<V>, unsigned> || kSame<Lane<V>, char>;

// The numbers of a vector's lanes, as a pack.
template <int... l> struct LaneList {};
template <int N, int... l> struct LanesUpTo : LanesUpTo<N - 1, N - 1, l...> {};
template <int... l> struct LanesUpTo<0, l...> { typedef LaneList<l...> type; };
template <int N> constexpr typename LanesUpTo<N>::type kFirst{};
// Lanes kStart, kStart + kStep and so on.
template <int kStart, int kStep, class V, int... l> INLINE auto spaced(V x, LaneList<l...>) {
  return __builtin_shufflevector(x, x, (kStart + l * kStep)...);
}

template <class To, class From> INLINE To bit_cast(From from) { return __builtin_bit_cast(To, from); }
// Most rows have one tile, and a division takes longer than a short row does.
INLINE Index over(Index a, Index b) { return __builtin_expect(b == 1, 1) ? a : a / b; }
INLINE Index least(Index a, Index b) { return a < b ? a : b; }

template <class V, class T> INLINE V splat(T x) {
  if constexpr (kIsBool<V>) return x != 0 ? ~V{} : V{};
  else return (Lane<V>)x - V{};  // x - 0 keeps the sign of a zero
}
template <class V, int... l> INLINE V numbered(LaneList<l...>) { return V{l...}; }
template <class V> INLINE V iota() { return numbered<V>(kFirst<kLanesOf<V>>); }
template <class V> INLINE V ramp(i64 start, i64 step) { return iota<V>() * (Lane<V>)step + (Lane<V>)start; }
template <class V, int... l> INLINE auto joined(V low, V high, LaneList<l...>) { return __builtin_shufflevector(low, high, l...); }
template <class V> INLINE Vec<Lane<V>, 2 * kLanesOf<V>> joined(V low, V high) { return joined(low, high, kFirst<2 * kLanesOf<V>>); }
template <int kWhich, class V> INLINE Vec<Lane<V>, kLanesOf<V> / 2> half_of(V x) {
  if constexpr (kLanesOf<V> == 2) return Vec<Lane<V>, 1>{x[kWhich]};
  else return spaced<kWhich * kLanesOf<V> / 2, 1>(x, kFirst<kLanesOf<V> / 2>);
}
