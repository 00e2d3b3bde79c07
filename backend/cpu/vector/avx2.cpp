#include "backend/cpu/vector/vector_kernels.h"

namespace braid::simd_avx2 {
#include "backend/cpu/vector/library.inc"
}

namespace braid {
namespace {

namespace simd = simd_avx2;
/// Six rows of sums and one row of a panel take 14 of the 16 registers.
constexpr int kPanelVectors = 2;

#include "backend/cpu/vector/kernels.inc"

}  // namespace

constinit const VectorKernels kAvx2Kernels = kernels_named("AVX2", nullptr);

}  // namespace braid
