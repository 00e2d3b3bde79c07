// A part of library.inc: conversions and basic arithmetic.

template <class T> using Register = Vec<T, kVectorBytes / sizeof(T)>;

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

template <class M> INLINE bool any_lane(M mask) {
  if constexpr (kIsRegister<M>) return native_any(mask);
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
  else if constexpr (kSame<Lane<V>, int> || (kIsFloat<V> && kIsFloating<To>)) result = native_double_width<To>(x);
  else result = __builtin_convertvector(x, To);
  return result;
}
template <class To, class V> INLINE To convert_plainly(V x) {
  // Most 64-bit integers fit in 32.
  constexpr bool kLacksLong = kConvertsIntsOnly && sizeof(i64) * kLanesOf<V> == kVectorBytes;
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
template <class To, class V> INLINE To convert(V x) {
  To result = convert_plainly<To>(x);
  // GCC 12 takes a conversion to an integer and back for a truncation, and so gives -0 for -0.5.
  if constexpr (kIsFloating<V> && !kIsFloating<To>) {
    if constexpr (sizeof(To) < 16) asm("" : "+r"(result));
    else asm("" : "+x"(result));
  }
  return result;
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
template <class T, class V> INLINE V narrow(V x) {
  if constexpr (kSame<T, bfloat16>) return (V)round_to_bfloat16(x);
  else if constexpr (kSame<T, half16>) return from_half<V>(to_half(x));
  else if constexpr (kSame<T, unsigned char>) return x & 255;
  else return x << (32 - 8 * (int)sizeof(T)) >> (32 - 8 * (int)sizeof(T));
}
template <class T, class V> INLINE Like<V, float> from_bits(V x) {
  typedef Like<V, float> F;
  if constexpr (kSame<T, float>) return (F)x;
  else if constexpr (kSame<T, bfloat16>) return (F)(x << 16);
  else if constexpr (kSame<T, half16>) return from_half<F>(shorten<Like<V, unsigned short>>(x));
  else if constexpr (kSame<T, float8_e5m2>) return from_bits<half16>(x << 8);
  else {
    // This is the half that is 256 times smaller, but for a copy of the sign in its exponent's top bit. The addition
    // carries into that bit only for NaN, so the xor clears it for every number and sets it for NaN.
    const V half = x << 7;
    return from_bits<half16>(half ^ ((half + 0x80) & 0x4000)) * 256;
  }
}

// Operators

#define INFIX(name, expression) template <class V> INLINE auto op_##name(V a, V b) { return expression; }
INFIX(add, a + b) INFIX(sub, a - b) INFIX(mul, a * b) INFIX(and, a & b) INFIX(or, a | b) INFIX(xor, a ^ b)
INFIX(shift_left, a << b) INFIX(shift_right, a >> b)
INFIX(eq, to_bool(a == b)) INFIX(ne, to_bool(a != b)) INFIX(lt, to_bool(a < b)) INFIX(le, to_bool(a <= b))
// Both ways keep a NaN in `a`, and a NaN in `b` sets every bit.
#define EXTREME(name, beats) \
  template <class V> INLINE V op_##name(V a, V b) { \
    if constexpr (kIsFloating<V> && kIsRegister<V>) a = native_##name(a, b); \
    else a = b beats a ? b : a; \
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
  if constexpr (kIsRegister<V>) return native_fma(a, b, c);
  else FOR_LANES(V) c[l] = kIsFloat<V> ? __builtin_fmaf(a[l], b[l], c[l]) : __builtin_fma(a[l], b[l], c[l]);
  return c;
}
#define EXACT(name) \
  template <class V> INLINE V op_##name(V x) { \
    if constexpr (kIsRegister<V>) return native_##name(x); \
    else FOR_LANES(V) x[l] = kIsFloat<V> ? __builtin_##name##f(x[l]) : __builtin_##name(x[l]); \
    return x; \
  }
EXACT(sqrt) EXACT(rint) EXACT(floor) EXACT(ceil) EXACT(trunc)
