// The primitives that avx2.inc and avx512.inc share. They are assembly, since the header of intrinsics is slow to parse.

template <class V> constexpr bool kIsRegister = sizeof(V) >= 16 && sizeof(V) <= kVectorBytes;

template <class V> INLINE Like<V, unsigned short> to_half(V x) {
  Like<V, unsigned short> result;
  asm("vcvtps2ph $0, %1, %0" : "=x"(result) : "x"(x));
  return result;
}
template <class V> INLINE V from_half(Like<V, unsigned short> bits) {
  V result;
  asm("vcvtph2ps %1, %0" : "=x"(result) : "x"(bits));
  return result;
}
template <class R, class V> INLINE R shorten(V x) {
  if constexpr (sizeof(Lane<R>) == 1 && sizeof(V) == 32) {  // compilers do this lane by lane
    const Vec<int, 8> bytes = (Vec<int, 8>)x & 255;
    const auto words = __builtin_ia32_packusdw128(half_of<0>(bytes), half_of<1>(bytes));
    return bit_cast<R>(((Vec<i64, 2>)__builtin_ia32_packuswb128(words, words))[0]);
  } else if constexpr (sizeof(Lane<R>) < 4 && sizeof(V) == 16) {
    constexpr Vec<char, 16> kBytes{0, 4, 8, 12}, kWords{0, 1, 4, 5, 8, 9, 12, 13};
    const auto packed = __builtin_ia32_pshufb128((Vec<char, 16>)x, sizeof(R) == 4 ? kBytes : kWords);
    if constexpr (sizeof(R) == 4) return bit_cast<R>(((Vec<int, 4>)packed)[0]);
    else return bit_cast<R>(((Vec<i64, 2>)packed)[0]);
  } else return __builtin_convertvector(x, R);
}
INLINE void finish_streaming() { asm volatile("sfence" ::: "memory"); }

template <class M> INLINE bool any_of_up_to_32_bytes(M mask) {
  if constexpr (sizeof(M) == 16) return __builtin_ia32_movmskps((Vec<float, 4>)mask);
  else return __builtin_ia32_movmskps256((Vec<float, 8>)mask);
}
template <class To, class V> INLINE To native_double_width(V x) {
  To result;
  if constexpr (kIsFloat<V>) asm("vcvtps2pd %1, %0" : "=x"(result) : "x"(x));
  else if constexpr (kIsFloating<To>) asm("vcvtdq2pd %1, %0" : "=x"(result) : "x"(x));
  else asm("vpmovsxdq %1, %0" : "=x"(result) : "x"(x));
  return result;
}
// On a Zen 3 this takes twice as long from a register as from memory.
template <class R> INLINE Like<R, int> native_extend(R raw) {
  Like<R, int> wide;
  constexpr bool kIsSigned = Lane<R>(-1) < 0;
  if constexpr (sizeof(Lane<R>) == 1 && kIsSigned) asm("vpmovsxbd %1, %0" : "=x"(wide) : "xm"(raw));
  else if constexpr (sizeof(Lane<R>) == 1) asm("vpmovzxbd %1, %0" : "=x"(wide) : "xm"(raw));
  else if constexpr (kIsSigned) asm("vpmovsxwd %1, %0" : "=x"(wide) : "xm"(raw));
  else asm("vpmovzxwd %1, %0" : "=x"(wide) : "xm"(raw));
  return wide;
}
#define BINARY_INSTRUCTION(name) \
  template <class V> INLINE V native_##name(V a, V b) { \
    if constexpr (kIsFloat<V>) asm("v" #name "ps %1, %2, %0" : "=v"(a) : "v"(a), "v"(b)); \
    else asm("v" #name "pd %1, %2, %0" : "=v"(a) : "v"(a), "v"(b)); \
    return a; \
  }
BINARY_INSTRUCTION(min) BINARY_INSTRUCTION(max)
// Not as assembly, so that the compiler may choose which operand the result replaces, and read one from memory.
template <class V> INLINE V fma_of_up_to_32_bytes(V a, V b, V c) {
  if constexpr (sizeof(V) == 16 && kIsFloat<V>) return __builtin_ia32_vfmaddps(a, b, c);
  else if constexpr (sizeof(V) == 16) return __builtin_ia32_vfmaddpd(a, b, c);
  else if constexpr (kIsFloat<V>) return __builtin_ia32_vfmaddps256(a, b, c);
  else return __builtin_ia32_vfmaddpd256(a, b, c);
}
#define UNARY_INSTRUCTION(name, mnemonic, immediate) \
  template <class V> INLINE V native_##name(V x) { \
    if constexpr (kIsFloat<V>) asm(mnemonic "ps " immediate "%1, %0" : "=v"(x) : "v"(x)); \
    else asm(mnemonic "pd " immediate "%1, %0" : "=v"(x) : "v"(x)); \
    return x; \
  }
UNARY_INSTRUCTION(sqrt, "vsqrt", "") UNARY_INSTRUCTION(rint, ROUND, "$8, ") UNARY_INSTRUCTION(floor, ROUND, "$9, ")
UNARY_INSTRUCTION(ceil, ROUND, "$10, ") UNARY_INSTRUCTION(trunc, ROUND, "$11, ")
template <class R> INLINE void native_store_past_cache(R* p, R raw) { asm volatile("vmovntps %1, %0" : "=m"(*p) : "x"(raw)); }
template <class B> INLINE B native_pick_bytes(B bytes, B places) {
  asm("vpshufb %2, %1, %0" : "=v"(bytes) : "v"(bytes), "vm"(places));
  return bytes;
}
template <class B> INLINE B native_load_into_each_sixteen(const void* p) {
  B bytes;
  if constexpr (sizeof(B) == 32) asm("vbroadcasti128 %1, %0" : "=x"(bytes) : "m"(*(const char (*)[16])p));
  else asm("vbroadcasti32x4 %1, %0" : "=v"(bytes) : "m"(*(const char (*)[16])p));
  return bytes;
}
template <class W> INLINE W native_extend_to_words(Like<W, signed char> bytes) {
  W words;
  asm("vpmovsxbw %1, %0" : "=v"(words) : "vm"(bytes));
  return words;
}
template <class I, class W> INLINE I native_multiply_add_words(W a, W b) {
  I sums;
  asm("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(a), "v"(b));
  return sums;
}
// Adds four adjacent products of an unsigned and a signed byte to each sum, which wraps. It needs AVX512_VNNI for 64
// bytes and AVX_VNNI for 32, and as assembly lets the compiler use those nowhere else.
template <class I, class B> INLINE I add_products_of_bytes(I sums, Like<B, unsigned char> a, B b) {
  if constexpr (sizeof(I) == 64) asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  else asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
}
template <class V, class I> INLINE V native_pick_lanes(V lanes, I places) {
  asm("vpermps %1, %2, %0" : "=v"(lanes) : "v"(lanes), "v"(places));
  return lanes;
}
