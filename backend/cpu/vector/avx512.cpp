#include <immintrin.h>

#include "backend/cpu/vector/vector_kernels.h"

namespace braid::simd_avx512 {
#include "backend/cpu/vector/library.inc"
}

namespace braid {
namespace {

namespace simd = simd_avx512;
/// Six rows of sums and one row of a panel take 28 of the 32 registers.
constexpr int kPanelVectors = 4;

#include "backend/cpu/vector/kernels.inc"

/// Adds the products of two pairs of bfloat16 to each sum. Only this needs AVX512_BF16. It is an intrinsic, because
/// with inline assembly GCC keeps a tile's sums on the stack, which halves the speed.
[[gnu::always_inline]] inline Floats multiply_add_pairs(Floats a, Floats b, Floats sums) {
  return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}

}  // namespace

constinit const VectorKernels kAvx512Kernels = kernels_named("AVX-512", multiply<multiply_add_pairs>);

}  // namespace braid
