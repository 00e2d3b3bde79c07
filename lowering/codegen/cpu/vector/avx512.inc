// The primitives of AVX-512, as portable.inc describes them.

constexpr int kVectorBytes = 64;
#define FLOAT_ABI "_ZGVeN16"
#define DOUBLE_ABI "_ZGVeN8"
#define ROUND "vrndscale"
#include "avx.inc"

template <class M> INLINE bool native_any(M mask) {
  if constexpr (sizeof(M) == 64) return __builtin_ia32_cvtd2mask512((Vec<int, 16>)mask);
  else return any_of_up_to_32_bytes(mask);
}
template <class V> INLINE V native_fma(V a, V b, V c) {
  constexpr int kAllLanes = -1, kCurrentRounding = 4;
  if constexpr (sizeof(V) < 64) return fma_of_up_to_32_bytes(a, b, c);
  else if constexpr (kIsFloat<V>) return __builtin_ia32_vfmaddps512_mask(a, b, c, kAllLanes, kCurrentRounding);
  else return __builtin_ia32_vfmaddpd512_mask(a, b, c, kAllLanes, kCurrentRounding);
}

constexpr bool kConvertsIntsOnly = false;

constexpr bool kScalesByPowers = true;
template <class V> INLINE V native_scale(V value, V n) {
  if constexpr (kIsFloat<V>) asm("vscalefps %2, %1, %0" : "=v"(value) : "v"(value), "v"(n));
  else asm("vscalefpd %2, %1, %0" : "=v"(value) : "v"(value), "v"(n));
  return value;
}

constexpr bool kLooksUpSixteen = true;

constexpr bool kHasFastMaskedStores = true;
typedef unsigned short WordMask;
INLINE WordMask first_words(int count) { return (1u << count) - 1; }
template <class R> INLINE R native_load_masked(const void* p, WordMask mask) {
  return (R)__builtin_ia32_loadups512_mask((const float*)p, Vec<float, 16>{}, mask);
}
template <class R> INLINE void native_store_masked(void* p, R raw, WordMask mask) {
  __builtin_ia32_storeups512_mask((float*)p, (Vec<float, 16>)raw, mask);
}
