#pragma once

#include <pmmintrin.h>

namespace braid {

/// The bits of a thread's floating-point control register that torch.set_flush_denormal sets.
constexpr unsigned kSubnormalBits = _MM_FLUSH_ZERO_MASK | _MM_DENORMALS_ZERO_MASK;

inline unsigned subnormal_mode() { return _mm_getcsr() & kSubnormalBits; }
inline void set_subnormal_mode(unsigned mode) { _mm_setcsr((_mm_getcsr() & ~kSubnormalBits) | mode); }

}  // namespace braid
