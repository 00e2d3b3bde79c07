// The primitives of AVX2, as portable.inc describes them.

constexpr int kVectorBytes = 32;
#define FLOAT_ABI "_ZGVdN8"
#define DOUBLE_ABI "_ZGVdN4"
#define ROUND "vround"
#include "avx.inc"

template <class M> INLINE bool native_any(M mask) { return any_of_up_to_32_bytes(mask); }
template <class V> INLINE V native_fma(V a, V b, V c) { return fma_of_up_to_32_bytes(a, b, c); }

constexpr bool kConvertsIntsOnly = true;

constexpr bool kScalesByPowers = false;
template <class V> INLINE V native_scale(V value, V n);

constexpr bool kLooksUpSixteen = false;

// A masked store is slower than two plain ones, on AMD's processors by far.
constexpr bool kHasFastMaskedStores = false;
typedef Vec<int, 8> WordMask;
INLINE WordMask first_words(int count) { return iota<WordMask>() < count; }
template <class R> INLINE R native_load_masked(const void* p, WordMask mask) {
  return (R)__builtin_ia32_maskloadps256((const Vec<float, 8>*)p, mask);
}
template <class R> INLINE void native_store_masked(void* p, R raw, WordMask mask) {
  __builtin_ia32_maskstoreps256((Vec<float, 8>*)p, mask, (Vec<float, 8>)raw);
}
