#include <immintrin.h>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {
namespace {

constexpr int kLanes = 8;
/// Six rows of sums and one row of a panel take 14 of the 16 registers.
constexpr int kPanelVectors = 2;

using Floats = __m256;
using Ints [[gnu::vector_size(sizeof(Floats))]] = int32_t;
using Words [[gnu::vector_size(sizeof(Floats))]] = uint32_t;
using Mask = __m256i;

Mask mask_of(Ints truths) { return reinterpret_cast<Mask>(truths); }
Floats broadcast(float value) { return _mm256_set1_ps(value); }
Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
Floats load(const float* from) { return _mm256_loadu_ps(from); }
Floats load(const float* from, Mask mask) { return _mm256_maskload_ps(from, mask); }
void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }
void store(float* to, Floats values, Mask mask) { _mm256_maskstore_ps(to, mask, values); }
Words load_shorts(const void* from) {
  return reinterpret_cast<Words>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(from))));
}
__m256 folded_to_eight(Floats values) { return values; }
Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
Words every_other(Words a, Words b, int first) {
  return first == 0 ? __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14)
                    : __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15);
}
__m128i lowest_bytes(Ints small) {
  const auto all = reinterpret_cast<__m256i>(small);
  const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
  return _mm_packs_epi16(shorts, shorts);
}

#include "backend/cpu/vector/kernels.inc"

}  // namespace

constinit const VectorKernels kAvx2Kernels = kernels_named("AVX2", nullptr);

}  // namespace braid
