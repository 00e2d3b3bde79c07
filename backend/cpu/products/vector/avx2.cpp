#include <immintrin.h>

#include "backend/cpu/products/vector/vector_kernels.h"

namespace braid {
namespace {

constexpr int kLanes = 8;
/// Six rows of sums and one row of a panel take 14 of the 16 registers.
constexpr int kPanelVectors = 2;

using Floats = __m256;
using Ints [[gnu::vector_size(sizeof(Floats))]] = int32_t;
using Mask = __m256i;

Mask mask_of(Ints truths) { return reinterpret_cast<Mask>(truths); }
bool is_empty(Mask mask) { return _mm256_testz_si256(mask, mask) != 0; }
Floats broadcast(float value) { return _mm256_set1_ps(value); }
Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
Floats load(const float* from) { return _mm256_loadu_ps(from); }
Floats load(const float* from, Mask mask) { return _mm256_maskload_ps(from, mask); }
Floats gather(const float* from, Ints offsets, Mask mask) {
  return _mm256_mask_i32gather_ps(Floats{}, from, reinterpret_cast<__m256i>(offsets), _mm256_castsi256_ps(mask),
                                  sizeof(float));
}
void store(float* to, Floats values) { _mm256_storeu_ps(to, values); }
void store(float* to, Floats values, Mask mask) { _mm256_maskstore_ps(to, mask, values); }
Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
Floats even_lanes(Floats low, Floats high) { return __builtin_shufflevector(low, high, 0, 2, 4, 6, 8, 10, 12, 14); }

#include "backend/cpu/products/vector/loops.inc"

}  // namespace

constinit const VectorKernels kAvx2Kernels = kernels_named("AVX2");

}  // namespace braid
