// The start of every generated CPU source file. It includes no C++ header, because parsing one would take longer
// than compiling the kernels. A Bool is a mask of unsigned lanes, all ones or all zeros.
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
template <class V> constexpr bool kIsFloating = kIsFloat<V> || kSame<Lane<V>, double>;
template <class V> constexpr bool kIsBool = kSame<Lane<V>, unsigned>;
#if defined(__AVX2__)
template <class V> constexpr bool kIsRegister = sizeof(V) >= 16 && sizeof(V) <= kVectorBytes;
#else
template <class V> constexpr bool kIsRegister = false;
#endif

#define VECTOR_TYPES(N) \
  constexpr int kLanes = N; \
  typedef Vec<unsigned, N> Bool; typedef Vec<int, N> Int; typedef Vec<i64, N> Long; \
  typedef Vec<float, N> Float; typedef Vec<double, N> Double

template <class To, class From> INLINE To bit_cast(From from) { return __builtin_bit_cast(To, from); }
INLINE Index least(Index a, Index b) { return a < b ? a : b; }

template <class V, class T> INLINE V splat(T x) {
  if constexpr (kIsBool<V>) return V{} - (unsigned)(x != 0);
  else return (Lane<V>)x - V{};  // x - 0 keeps the sign of a zero
}
template <class V> INLINE V iota() {
  constexpr Lane<V> numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  V result;
  __builtin_memcpy(&result, numbers, sizeof(V));
  return result;
}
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
template <class To, class V> INLINE To convert(V x) {
  // AVX2 converts between floats and 32-bit integers only, which most 64-bit ones fit.
  constexpr bool kLacksLong = kVectorBytes == 32 && kLanesOf<V> == 4;
  if constexpr (kLacksLong && kIsFloating<V> && kSame<Lane<To>, i64>) {
    if (any_lane(~((x < (Lane<V>)2e9) & (x > (Lane<V>)-2e9)))) return convert_by_lane<To>(x);
    return __builtin_convertvector(__builtin_convertvector(x, Like<V, int>), To);
  } else if constexpr (kLacksLong && kIsFloating<To> && kSame<Lane<V>, i64>) {
    if (any_lane((x + 0x80000000ll & ~0xffffffffll) != 0)) return convert_by_lane<To>(x);
    return __builtin_convertvector(__builtin_convertvector(x, Like<V, int>), To);
  }
  if constexpr (kIsBool<V>) return __builtin_convertvector((Like<V, int>)(x & 1), To);
  else if constexpr (kIsFloat<V> && kSame<Lane<To>, double> && kIsRegister<V> && kIsRegister<To>) {
    To wide;  // compilers do this in two halves
    asm("vcvtps2pd %1, %0" : "=x"(wide) : "x"(x));
    return wide;
  } else return __builtin_convertvector(x, To);
}
template <class M> INLINE Like<M, unsigned> to_bool(M mask) { return (Like<M, unsigned>)__builtin_convertvector(mask, Like<M, int>); }

// Narrow floats

template <class V> INLINE Like<V, unsigned> round_to_bfloat16(V x) {
  typedef Like<V, unsigned> U;
  const U bits = (U)x;
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000 : U{} + 0x7fc00000;
}
template <class V> INLINE Like<V, unsigned short> to_half(V x) {
  Like<V, unsigned short> result;
  if constexpr (kIsRegister<V> && sizeof(V) >= 32) asm("vcvtps2ph $0, %1, %0" : "=x"(result) : "x"(x));
  else FOR_LANES(V) result[l] = bit_cast<unsigned short>((_Float16)x[l]);
  return result;
}
template <class V> INLINE V from_half(Like<V, unsigned short> bits) {
  V result;
  if constexpr (kIsRegister<V> && sizeof(V) >= 32) asm("vcvtph2ps %1, %0" : "=x"(result) : "x"(bits));
  else FOR_LANES(V) result[l] = bit_cast<_Float16>((unsigned short)bits[l]);
  return result;
}
template <class T, class V> INLINE V narrow(V x) {
  if constexpr (kSame<T, bfloat16>) return (V)round_to_bfloat16(x);
  else if constexpr (kSame<T, half16>) return from_half<V>(to_half(x));
  else if constexpr (kSame<T, unsigned char>) return x & 255;
  else return x << (32 - 8 * (int)sizeof(T)) >> (32 - 8 * (int)sizeof(T));
}

// Memory. Only the first `lanes` lanes touch it.

template <class T> struct RawOf { typedef T type; };
template <> struct RawOf<bool8> { typedef unsigned char type; };
template <> struct RawOf<half16> { typedef unsigned short type; };
template <> struct RawOf<bfloat16> { typedef unsigned short type; };
template <class T> using Raw = typename RawOf<T>::type;

template <class R> INLINE Like<R, int> widen(R raw) {
  typedef Like<R, int> Wide;
  if constexpr (kIsRegister<Wide> && sizeof(R) >= 8) {  // compilers do this in several steps
    Wide wide;
    constexpr bool kIsSigned = Lane<R>(-1) < 0;
    if constexpr (sizeof(Lane<R>) == 1 && kIsSigned) asm("vpmovsxbd %1, %0" : "=x"(wide) : "x"(raw));
    else if constexpr (sizeof(Lane<R>) == 1) asm("vpmovzxbd %1, %0" : "=x"(wide) : "x"(raw));
    else if constexpr (kIsSigned) asm("vpmovsxwd %1, %0" : "=x"(wide) : "x"(raw));
    else asm("vpmovzxwd %1, %0" : "=x"(wide) : "x"(raw));
    return wide;
  } else if constexpr (sizeof(Lane<R>) == 1) return __builtin_convertvector(__builtin_convertvector(raw, Like<R, short>), Wide);
  else return __builtin_convertvector(raw, Wide);
}
template <class V, class T> INLINE V decode(Like<V, Raw<T>> raw) {
  if constexpr (kSame<T, bool8>) return to_bool(widen(raw) != 0);
  else if constexpr (kSame<T, half16>) return from_half<V>(raw);
  else if constexpr (kSame<T, bfloat16>) return (V)(widen(raw) << 16);
  else if constexpr (sizeof(T) < 4) return widen(raw);
  else return raw;
}
template <class R, class V> INLINE R shorten(V x) {
#if defined(__AVX2__)
  if constexpr (sizeof(Lane<R>) == 1 && sizeof(V) == 32) {  // compilers do this lane by lane
    const Vec<int, 8> bytes = (Vec<int, 8>)x & 255;
    const auto words = __builtin_ia32_packusdw128(__builtin_shufflevector(bytes, bytes, 0, 1, 2, 3), __builtin_shufflevector(bytes, bytes, 4, 5, 6, 7));
    return bit_cast<R>(((Vec<i64, 2>)__builtin_ia32_packuswb128(words, words))[0]);
  }
#endif
  return __builtin_convertvector(x, R);
}
template <class T, class V> INLINE Like<V, Raw<T>> encode(V x) {
  typedef Like<V, Raw<T>> R;
  if constexpr (kSame<T, half16>) return to_half(x);
  else if constexpr (kSame<T, bfloat16>) return shorten<R>(round_to_bfloat16(x) >> 16);
  else if constexpr (kSame<T, bool8>) return shorten<R>(x & 1);
  else return shorten<R>(x);
}
template <class T, class V> INLINE Like<V, int> bits(V x) { return widen(encode<T>(x)); }
template <class R, class T> __attribute__((noinline, cold)) static R gather_some(const T* p, Index lanes, Index stride) {
  R raw{};
  for (Index l = 0; l < lanes; ++l) raw[l] = bit_cast<Lane<R>>(p[l * stride]);
  return raw;
}
template <class R, class T> __attribute__((noinline, cold)) static void scatter_some(T* p, R raw, Index lanes, Index stride) {
  for (Index l = 0; l < lanes; ++l) p[l * stride] = bit_cast<T>((Lane<R>)raw[l]);
}
// A whole register of 4-byte lanes has masked loads and stores.
template <class R> constexpr bool kHasMasks = kIsRegister<R> && sizeof(R) == kVectorBytes && sizeof(Lane<R>) == 4;
template <class R, class T> INLINE R load_some(const T* p, Index lanes) {
#if defined(__AVX512F__)
  if constexpr (kHasMasks<R>) return (R)__builtin_ia32_loadups512_mask((const float*)p, Vec<float, 16>{}, (1u << lanes) - 1);
#elif defined(__AVX2__)
  if constexpr (kHasMasks<R>) return (R)__builtin_ia32_maskloadps256((const Vec<float, 8>*)p, iota<Vec<int, 8>>() < (int)lanes);
#endif
  return gather_some<R>(p, lanes, 1);
}
template <class R, class T> INLINE void store_some(T* p, R raw, Index lanes) {
#if defined(__AVX512F__)
  if constexpr (kHasMasks<R>) return __builtin_ia32_storeups512_mask((float*)p, (Vec<float, 16>)raw, (1u << lanes) - 1);
#elif defined(__AVX2__)
  if constexpr (kHasMasks<R>) return __builtin_ia32_maskstoreps256((Vec<float, 8>*)p, iota<Vec<int, 8>>() < (int)lanes, (Vec<float, 8>)raw);
#endif
  scatter_some(p, raw, lanes, 1);
}
template <class R, class T> INLINE R gather(const T* p, Index stride) {
#define AT(l) bit_cast<Lane<R>>(p[(l) * stride])
  if constexpr (kLanesOf<R> == 2) return R{AT(0), AT(1)};
  else if constexpr (kLanesOf<R> == 4) return R{AT(0), AT(1), AT(2), AT(3)};
  else if constexpr (kLanesOf<R> == 8) return R{AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7)};
  else return R{AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7), AT(8), AT(9), AT(10), AT(11), AT(12), AT(13), AT(14), AT(15)};
#undef AT
}
template <class V, class T> INLINE V load_one(const T* p) {
  typedef Like<V, Raw<T>> R;
  return decode<V, T>(bit_cast<Raw<T>>(*p) - R{});
}
template <class V, class T> INLINE V load_adjacent(const T* p, Index lanes) {
  typedef Like<V, Raw<T>> R;
  R raw;
  if (__builtin_expect(lanes == kLanesOf<V>, 1)) __builtin_memcpy(&raw, p, sizeof(R));
  else raw = load_some<R>(p, lanes);
  return decode<V, T>(raw);
}
template <class V, class T> INLINE V load_strided(const T* p, Index lanes, Index stride) {
  typedef Like<V, Raw<T>> R;
  return decode<V, T>(__builtin_expect(lanes == kLanesOf<V>, 1) ? gather<R>(p, stride) : gather_some<R>(p, lanes, stride));
}
template <class L> INLINE i64 first_lane(L x) { return x[0]; }
template <class V, class T, class L> INLINE V load_gathered(const T* p, Index lanes, Index stride, L shifts) {
  typedef Like<V, Raw<T>> R;
  R raw{};
#pragma GCC unroll 16
  FOR_LANES(V) if (l < lanes) raw[l] = bit_cast<Lane<R>>(p[shifts[l] + l * stride]);
  return decode<V, T>(raw);
}
constexpr bool active = true;
template <class L> __attribute__((noinline, cold)) static L report_bad_index(L index, i64 low, i64 high, Index lanes, const i64* report) {
  FOR_LANES(L) {
    if (index[l] >= low && index[l] < high) continue;
    if (l < lanes) __atomic_store_n((i64*)report, index[l], __ATOMIC_RELAXED);
    index[l] = 0;
  }
  return index;
}
template <class L> INLINE L bound(L index, L low, L high, Index lanes, const i64* report) {
  if constexpr (sizeof(L) > kVectorBytes) {  // then its lanes are all equal
    return index[0] < low[0] || index[0] >= high[0] ? report_bad_index(index, low[0], high[0], lanes, report) : index;
  }
  return any_lane((index < low) | (index >= high)) ? report_bad_index(index, low[0], high[0], lanes, report) : index;
}
template <class V, class T> INLINE void store_one(T* p, V x) { *p = bit_cast<T>((Raw<T>)encode<T>(x)[0]); }
template <class V, class T> INLINE void store_adjacent(T* p, V x, Index lanes) {
  const auto raw = encode<T>(x);
  if (__builtin_expect(lanes == kLanesOf<V>, 1)) __builtin_memcpy(p, &raw, sizeof(raw));
  else store_some(p, raw, lanes);
}
template <class V, class T> INLINE void store_strided(T* p, V x, Index lanes, Index stride) {
  const auto raw = encode<T>(x);
  if (__builtin_expect(lanes != kLanesOf<V>, 0)) return scatter_some(p, raw, lanes, stride);
#pragma GCC unroll 16
  FOR_LANES(V) p[l * stride] = bit_cast<T>((Raw<T>)raw[l]);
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
template <class V> INLINE V op_select(Like<V, unsigned> condition, V a, V b) {
  return __builtin_convertvector((Like<V, int>)condition, MaskOf<V>) < 0 ? a : b;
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
template <class V> INLINE V op_fmod(V a, V b) {
  if constexpr (kIsFloating<V>) FOR_LANES(V) a[l] = kIsFloat<V> ? __builtin_fmodf(a[l], b[l]) : __builtin_fmod(a[l], b[l]);
  else a %= b == -1 ? -b : b;
  return a;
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
  constexpr int k = kWhich * kLanesOf<V> / 2;
  if constexpr (kLanesOf<V> == 2) return Vec<Lane<V>, 1>{x[k]};
  else if constexpr (kLanesOf<V> == 4) return __builtin_shufflevector(x, x, k, k + 1);
  else if constexpr (kLanesOf<V> == 8) return __builtin_shufflevector(x, x, k, k + 1, k + 2, k + 3);
  else return __builtin_shufflevector(x, x, k, k + 1, k + 2, k + 3, k + 4, k + 5, k + 6, k + 7);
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
