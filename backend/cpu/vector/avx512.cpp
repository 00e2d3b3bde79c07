#include <immintrin.h>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {
namespace {

constexpr int kLanes = 16;
/// Six rows of sums and one row of a panel take 28 of the 32 registers.
constexpr int kPanelVectors = 4;

using Floats = __m512;
using Ints [[gnu::vector_size(sizeof(Floats))]] = int32_t;
using Words [[gnu::vector_size(sizeof(Floats))]] = uint32_t;
using Mask = __mmask16;

Mask mask_of(Ints truths) { return _mm512_movepi32_mask(reinterpret_cast<__m512i>(truths)); }
Floats broadcast(float value) { return _mm512_set1_ps(value); }
Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
/// As assembly, so that the compiler may use this instruction nowhere else.
Floats multiply_add_pairs(Floats a, Floats b, Floats sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
Floats load(const float* from) { return _mm512_loadu_ps(from); }
Floats load(const float* from, Mask mask) { return _mm512_maskz_loadu_ps(mask, from); }
void store(float* to, Floats values) { _mm512_storeu_ps(to, values); }
void store(float* to, Floats values, Mask mask) { _mm512_mask_storeu_ps(to, mask, values); }
Words load_shorts(const void* from) {
  return reinterpret_cast<Words>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(from))));
}
__m256 folded_to_eight(Floats values) { return _mm512_extractf32x8_ps(values, 0) + _mm512_extractf32x8_ps(values, 1); }
Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
Words every_other(Words a, Words b, int first) {
  return reinterpret_cast<Words>(_mm512_permutex2var_epi32(reinterpret_cast<__m512i>(a),
                                                           reinterpret_cast<__m512i>(2 * lane_numbers() + first),
                                                           reinterpret_cast<__m512i>(b)));
}
__m128i lowest_bytes(Ints small) { return _mm512_cvtepi32_epi8(reinterpret_cast<__m512i>(small)); }

#include "backend/cpu/vector/kernels.inc"

}  // namespace

constinit const VectorKernels kAvx512Kernels = kernels_named("AVX-512", multiply<multiply_add_pairs>);

}  // namespace braid
