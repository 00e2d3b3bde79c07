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

}  // namespace

constinit const VectorKernels kAvx512Kernels = kernels_named("AVX-512", multiply<simd::multiply_add_pairs<Floats>>);

}  // namespace braid
