// A part of library.inc: what the kernels of prologues use. They are generated for AVX2 and AVX-512 only.

// Their 64-bit values are seldom computed in the innermost loop, and may take two registers.
#define PROLOGUE_VECTOR_TYPES \
  constexpr int kLanes = kVectorBytes / sizeof(float); \
  typedef Vec<unsigned, kLanes> Bool; typedef Vec<int, kLanes> Int; typedef Vec<float, kLanes> Float; \
  typedef Vec<i64, kLanes> Long; typedef Vec<double, kLanes> Double

typedef Register<unsigned char> Bytes;
// In the places that native_pick_bytes takes, this gives a zero.
constexpr unsigned char kNoByte = 0x80;

// Each lane has the element at its own offset.
template <class V, i64... kOffset, class T> INLINE V load_at(const T* p) {
  return decode<V, T>(Like<V, Raw<T>>{bit_cast<Raw<T>>(p[kOffset])...});
}
// So many bytes from memory, repeated to fill a register.
template <int kBytes> INLINE Bytes repeated_bytes(const void* p) {
  if constexpr (kBytes == 16) return native_load_into_each_sixteen<Bytes>(p);
  else if constexpr (kBytes == 8) return (Bytes)(load_raw<unsigned long long>(p) + Register<unsigned long long>{});
  else if constexpr (kBytes == 4) return (Bytes)(load_raw<unsigned>(p) + Register<unsigned>{});
  else return (Bytes)(load_raw<unsigned short>(p) + Register<unsigned short>{});
}
// As load_at, for integers of one or four bytes that all lie in the first kBytes.
template <class V, int kBytes, unsigned... kOffset, class T> INLINE V load_nearby(const T* p) {
  constexpr unsigned kFirstBytes = sizeof(T) == 1 ? 0x01010100u * kNoByte : 0x03020100u, kNext = sizeof(T) == 1 ? 1 : 0x04040404u;
  const V words = (V)native_pick_bytes(repeated_bytes<kBytes>(p), (Bytes)Like<V, unsigned>{kFirstBytes + kOffset * kNext...});
  if constexpr (kSame<T, signed char>) return narrow<T>(words);
  else return words;
}

// As narrow<bfloat16>, by Veltkamp's splitting, which breaks ties towards even numbers here. It is wrong for subnormal,
// huge and infinite ones.
template <class V> INLINE V round_ordinary_number(V x) {
  V factor = splat<V>(65537);
  asm("" : "+v"(factor));  // the processor must see each number, to flag those
  const V spread = x * factor;
  return spread - (spread - x);
}

// One of two adjacent vectors. This is from_bits in lanes of 16 bits, so the two share most of their steps.
template <class T, int kHalf> INLINE Register<float> load_float8(const signed char* p) {
  typedef Register<short> Words;
  const Words bits = native_extend_to_words<Words>(load_raw<Like<Words, signed char>>(p)), half = bits << 7;
  const auto halves = (Like<Words, unsigned short>)(kSame<T, float8_e5m2> ? bits << 8 : half ^ ((half + 0x80) & 0x4000));
  return from_half<Register<float>>(half_of<kHalf>(halves)) * (kSame<T, float8_e5m2> ? 1.0f : 256.0f);
}

// Sixteen floats, of which the low four bits of an index pick one.
struct Sixteen { Register<float> parts[64 / kVectorBytes]; };
template <class T> INLINE Sixteen load_sixteen(const T* p, Index count) {
  typedef Register<float> V;
  Sixteen table = {};
#pragma GCC unroll 4
  for (Index first = 0; first < count; first += kLanesOf<V>)
    table.parts[first / kLanesOf<V>] = decode<V, T>(gather<Like<V, Raw<T>>>(p + first, count - first, 1, kFirst<kLanesOf<V>>));
  return table;
}
template <class I> INLINE Like<I, float> look_up_in(const Sixteen& table, I index) {
  if constexpr (kLanesOf<I> == 16) return native_pick_lanes(table.parts[0], index);
  else return index << 28 < 0 ? native_pick_lanes(table.parts[1], index) : native_pick_lanes(table.parts[0], index);
}

#if defined(__AVX2__) && !defined(__AVX512F__)
// AVX2 looks up bytes four times as fast as floats. So sixteen bfloat16 are kept as their low bytes and their high ones,
// and one look-up serves 32 codes. Those come in the order of pack_codes.
struct BytePlanes { Bytes low, high; };
struct StoredPlanes { Vec<unsigned char, 16> low, high; };

// `first` has entries 0 to 3 and 8 to 11, and `second` has the others.
INLINE BytePlanes planes_of(Register<float> first, Register<float> second) {
  typedef Register<short> Words;
  const Bytes pairs = (Bytes)__builtin_shufflevector((Words)((Register<unsigned>)first >> 16), (Words)second, 0, 17, 2, 19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14, 31);
  const auto halves = (Register<i64>)native_pick_bytes(pairs, Bytes{0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15, 0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15});
  return {(Bytes)__builtin_shufflevector(halves, halves, 0, 2, 0, 2), (Bytes)__builtin_shufflevector(halves, halves, 1, 3, 1, 3)};
}
INLINE StoredPlanes to_store(const BytePlanes& table) { return {half_of<0>(table.low), half_of<0>(table.high)}; }
INLINE BytePlanes from_store(const StoredPlanes& table) { return {repeated_bytes<16>(&table.low), repeated_bytes<16>(&table.high)}; }

template <class I> INLINE Bytes pack_codes(I a, I b, I c, I d) {
  return (Bytes)__builtin_ia32_packuswb256((Register<short>)(a | b << 16), (Register<short>)(c | d << 16));
}
// Each code is a nibble among the first kBytes, which count from the low one of the first byte.
template <int kBytes, unsigned char... kNibble> INLINE Bytes load_codes(const void* p) {
  typedef Register<unsigned> Words;
  const Bytes bytes = native_pick_bytes(repeated_bytes<kBytes>(p), Bytes{kNibble / 2 ...});
  constexpr unsigned char kNibbles[] = {kNibble...};
  int unlike_their_word = 0;
#pragma GCC unroll 32
  for (int k = 0; k < 32; ++k) unlike_their_word += (kNibbles[k] ^ kNibbles[k / 4 * 4]) & 1;
  const Bytes is_high{kNibble % 2 ...};
  if (unlike_their_word == 0) return (Bytes)((Words)bytes >> ((Words)is_high & 1) * 4) & 15;
  return (is_high != 0 ? (Bytes)((Words)bytes >> 4) : bytes) & 15;
}
struct FourVectors { Register<float> parts[4]; };
INLINE FourVectors look_up_in(const BytePlanes& table, Bytes codes) {
  const Bytes low = native_pick_bytes(table.low, codes), high = native_pick_bytes(table.high, codes);
  Register<unsigned> first, second;
  asm("vpunpcklbw %2, %1, %0" : "=x"(first) : "x"(low), "x"(high));
  asm("vpunpckhbw %2, %1, %0" : "=x"(second) : "x"(low), "x"(high));
  return {(Register<float>)(first << 16), (Register<float>)(first & 0xffff0000), (Register<float>)(second << 16), (Register<float>)(second & 0xffff0000)};
}
#endif
