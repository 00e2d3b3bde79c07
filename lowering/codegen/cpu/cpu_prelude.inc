// The start of every generated CPU source file. It includes no C++ header, because parsing one would take longer
// than compiling the kernels. A Bool is a mask of unsigned or plain char lanes, all ones or all zeros.
#include <features.h>
#define INLINE static inline __attribute__((always_inline))
#define METHOD inline __attribute__((always_inline))
#define FOR_LANES(V) for (int l = 0; l < kLanesOf<V>; ++l)

typedef long long i64;
typedef unsigned long long Index;
struct bool8 { unsigned char bits; };
struct half16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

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
#if defined(__AVX2__)
template <class V> constexpr bool kIsRegister = sizeof(V) >= 16 && sizeof(V) <= kVectorBytes;
#else
template <class V> constexpr bool kIsRegister = false;
#endif

// Where a register cannot hold N values of 64 bits, the schedule has seen to it that each is the same in all lanes. The
// shortest vector then stands for it.
#define VECTOR_TYPES(N) \
  constexpr int kLanes = N; \
  typedef Vec<unsigned, N> Bool; typedef Vec<int, N> Int; typedef Vec<float, N> Float; \
  typedef Vec<i64, 8 * kLanes <= kVectorBytes ? kLanes : 1> Long; typedef Vec<double, 8 * kLanes <= kVectorBytes ? kLanes : 2> Double

// For a kernel in which only the lowest byte of an Int counts.
#define BYTE_VECTOR_TYPES \
  constexpr int kLanes = kVectorBytes; \
  typedef Vec<char, kLanes> Bool; typedef Vec<unsigned char, kLanes> Int; typedef Vec<i64, 1> Long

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
template <class M> INLINE bool any_lane(M mask) {
#if defined(__AVX2__)
  if constexpr (sizeof(M) == 16) return __builtin_ia32_movmskps((Vec<float, 4>)mask);
  if constexpr (sizeof(M) == 32) return __builtin_ia32_movmskps256((Vec<float, 8>)mask);
#endif
#if defined(__AVX512F__)
  if constexpr (sizeof(M) == 64) return __builtin_ia32_cvtd2mask512((Vec<int, 16>)mask);
#endif
  Lane<M> any = 0;
  FOR_LANES(M) any |= mask[l];
  return any;
}
template <class To, class V> __attribute__((noinline, cold)) static To convert_by_lane(V x) { return __builtin_convertvector(x, To); }
// Between a register and one of half or twice its size, compilers convert in two halves or lane by lane.
template <class To, class V> INLINE To convert_lanes(V x) {
  To result;
  if constexpr (!kIsRegister<V> || !kIsRegister<To> || sizeof(V) == sizeof(To)) result = __builtin_convertvector(x, To);
  else if constexpr (!kIsFloating<V> && !kIsFloating<To> && sizeof(To) < sizeof(V)) result = spaced<0, 2>((Vec<Lane<To>, 2 * kLanesOf<V>>)x, kFirst<kLanesOf<V>>);
  else if constexpr (kSame<Lane<V>, int> && !kIsFloating<To>) asm("vpmovsxdq %1, %0" : "=x"(result) : "x"(x));
  else if constexpr (kSame<Lane<V>, int>) asm("vcvtdq2pd %1, %0" : "=x"(result) : "x"(x));
  else if constexpr (kIsFloat<V> && kIsFloating<To>) asm("vcvtps2pd %1, %0" : "=x"(result) : "x"(x));
  else result = __builtin_convertvector(x, To);
  return result;
}
template <class To, class V> INLINE To convert(V x) {
  // AVX2 converts between floats and 32-bit integers only, which most 64-bit ones fit.
  constexpr bool kLacksLong = kVectorBytes == 32 && kLanesOf<V> == 4;
  if constexpr (kSame<To, V>) return x;
  else if constexpr (kLanesOf<To> != kLanesOf<V>) return splat<To>(kIsBool<V> ? x[0] != 0 : x[0]);
  else if constexpr (kIsBytes<V>) return (To)(x & 1);
  else if constexpr (kIsBool<V>) return convert_lanes<To>((Like<V, int>)(x & 1));
  else if constexpr (kLacksLong && kIsFloating<V> && kSame<Lane<To>, i64>) {
    if (any_lane(~((x < (Lane<V>)2e9) & (x > (Lane<V>)-2e9)))) return convert_by_lane<To>(x);
    return convert_lanes<To>(convert_lanes<Like<V, int>>(x));
  } else if constexpr (kLacksLong && kIsFloating<To> && kSame<Lane<V>, i64>) {
    if (any_lane((x + 0x80000000ll & ~0xffffffffll) != 0)) return convert_by_lane<To>(x);
    return convert_lanes<To>(convert_lanes<Like<V, int>>(x));
  } else return convert_lanes<To>(x);
}
template <class M> INLINE auto to_bool(M mask) {
  if constexpr (kIsBytes<M>) return (Like<M, char>)mask;
  else return (Like<M, unsigned>)convert_lanes<Like<M, int>>(mask);
}

// Narrow floats

template <class V> INLINE Like<V, unsigned> round_to_bfloat16(V x) {
  typedef Like<V, unsigned> U;
  const U bits = (U)x;
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000 : U{} + 0x7fc00000;
}
template <class V> INLINE Like<V, unsigned short> to_half(V x) {
  Like<V, unsigned short> result;
  if constexpr (kIsRegister<V>) asm("vcvtps2ph $0, %1, %0" : "=x"(result) : "x"(x));
  else FOR_LANES(V) result[l] = bit_cast<unsigned short>((_Float16)x[l]);
  return result;
}
template <class V> INLINE V from_half(Like<V, unsigned short> bits) {
  V result;
  if constexpr (kIsRegister<V>) asm("vcvtph2ps %1, %0" : "=x"(result) : "x"(bits));
  else FOR_LANES(V) result[l] = bit_cast<_Float16>((unsigned short)bits[l]);
  return result;
}
template <class T, class V> INLINE V narrow(V x) {
  if constexpr (kSame<T, bfloat16>) return (V)round_to_bfloat16(x);
  else if constexpr (kSame<T, half16>) return from_half<V>(to_half(x));
  else if constexpr (kSame<T, unsigned char>) return x & 255;
  else return x << (32 - 8 * (int)sizeof(T)) >> (32 - 8 * (int)sizeof(T));
}

// Operators

#define INFIX(name, expression) template <class V> INLINE auto op_##name(V a, V b) { return expression; }
INFIX(add, a + b) INFIX(sub, a - b) INFIX(mul, a * b) INFIX(and, a & b) INFIX(or, a | b) INFIX(xor, a ^ b)
INFIX(eq, to_bool(a == b)) INFIX(ne, to_bool(a != b)) INFIX(lt, to_bool(a < b)) INFIX(le, to_bool(a <= b))
// The instruction keeps a NaN in `a`, and a NaN in `b` sets every bit.
#define EXTREME(name, beats) \
  template <class V> INLINE V op_##name(V a, V b) { \
    if constexpr (!kIsFloating<V> || !kIsRegister<V>) a = b beats a ? b : a; \
    else if constexpr (kIsFloat<V>) asm("v" #name "ps %1, %2, %0" : "=x"(a) : "x"(a), "x"(b)); \
    else asm("v" #name "pd %1, %2, %0" : "=x"(a) : "x"(a), "x"(b)); \
    return (V)((MaskOf<V>)a | (b != b)); \
  }
EXTREME(min, <) EXTREME(max, >)
template <class V> INLINE V op_neg(V x) { return -x; }
template <class V> INLINE V op_not(V x) { return ~x; }
template <class B, class V> INLINE V op_select(B condition, V a, V b) {
  if constexpr (kLanesOf<B> != kLanesOf<V>) return condition[0] ? a : b;
  else if constexpr (kIsBytes<V>) return condition < 0 ? a : b;
  else return convert_lanes<MaskOf<V>>((Like<V, int>)condition) < 0 ? a : b;
}
template <class V> INLINE V op_copysign(V a, V b) {
  const auto sign = (MaskOf<V>)(-V{});
  return (V)(((MaskOf<V>)a & ~sign) | ((MaskOf<V>)b & sign));
}
template <class V> INLINE V op_abs(V x) {
  if constexpr (kIsFloating<V>) return op_copysign(x, V{});
  else return x < 0 ? -x : x;
}
// The lowest integer over -1 would trap.
template <class V> INLINE V op_div(V a, V b) {
  if constexpr (kIsFloating<V>) return a / b;
  else return b == -1 ? -a : a / (b == -1 ? -b : b);
}
template <class V> INLINE V op_fma(V a, V b, V c) {
  if constexpr (!kIsRegister<V>) FOR_LANES(V) c[l] = kIsFloat<V> ? __builtin_fmaf(a[l], b[l], c[l]) : __builtin_fma(a[l], b[l], c[l]);
  else if constexpr (kIsFloat<V>) asm("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  else asm("vfmadd231pd %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
  return c;
}
#define INSTRUCTION(name, mnemonic, immediate) \
  template <class V> INLINE V op_##name(V x) { \
    if constexpr (!kIsRegister<V>) FOR_LANES(V) x[l] = kIsFloat<V> ? __builtin_##name##f(x[l]) : __builtin_##name(x[l]); \
    else if constexpr (kIsFloat<V>) asm(mnemonic "ps " immediate "%1, %0" : "=x"(x) : "x"(x)); \
    else asm(mnemonic "pd " immediate "%1, %0" : "=x"(x) : "x"(x)); \
    return x; \
  }
#if defined(__AVX512F__)
#define ROUND "vrndscale"
#else
#define ROUND "vround"
#endif
INSTRUCTION(sqrt, "vsqrt", "") INSTRUCTION(rint, ROUND, "$8, ") INSTRUCTION(floor, ROUND, "$9, ")
INSTRUCTION(ceil, ROUND, "$10, ") INSTRUCTION(trunc, ROUND, "$11, ")

// Reductions

#define FOLD(name) struct fold_##name { template <class V> INLINE V apply(V a, V b) { return op_##name(a, b); } };
FOLD(add) FOLD(mul) FOLD(min) FOLD(max)

template <int kWhich, class V> INLINE Vec<Lane<V>, kLanesOf<V> / 2> half_of(V x) {
  if constexpr (kLanesOf<V> == 2) return Vec<Lane<V>, 1>{x[kWhich]};
  else return spaced<kWhich * kLanesOf<V> / 2, 1>(x, kFirst<kLanesOf<V> / 2>);
}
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

template <class V, class Fold, bool kInDouble = false> struct Accumulator {
  V total;
  METHOD void start(V identity) { total = identity; }
  METHOD void add(V x) { total = Fold::apply(total, x); }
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
  METHOD void merge(const Accumulator& other) { low += other.low, high += other.high; }
  METHOD V each_lane() const { return __builtin_convertvector(bit_cast<Like<V, double>>(*this), V); }
  METHOD V all_lanes() const { return splat<V>(fold_lanes<fold_add>(low + high)); }
};
