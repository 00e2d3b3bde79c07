// Eager's normal numbers have the last bits of ATen's own logarithm and sine, so this calls those.

#include <ATen/native/cpu/Intrinsics.h>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid {
namespace {

#define CPU_CAPABILITY_AVX2
#include <ATen/native/cpu/avx_mathfun.h>

}  // namespace

/// The first half of a group gives the lengths of eight points in the plane, and the second their angles.
[[gnu::flatten]] void box_muller(float* numbers, int64_t count, float mean, float deviation) {
  constexpr float kFullTurn = 6.283185307179586;
  const auto store_scaled = [&](float* place, __m256 standard) {
    _mm256_storeu_ps(place, _mm256_fmadd_ps(standard, _mm256_set1_ps(deviation), _mm256_set1_ps(mean)));
  };
  for (float* first = numbers; first != numbers + count; first += kNormalGroup) {
    float* const second = first + kNormalGroup / 2;
    const __m256 length = _mm256_sqrt_ps(-2 * log256_ps(1 - _mm256_loadu_ps(first)));
    __m256 sine{}, cosine{};
    sincos256_ps(kFullTurn * _mm256_loadu_ps(second), &sine, &cosine);
    store_scaled(first, length * cosine);
    store_scaled(second, length * sine);
  }
}

}  // namespace braid
