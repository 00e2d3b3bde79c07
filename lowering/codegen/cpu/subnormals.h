#pragma once

#include <c10/util/ScopeExit.h>
#include <pmmintrin.h>

namespace braid {

/// The bits of a thread's floating-point control register that torch.set_flush_denormal sets.
constexpr unsigned kSubnormalBits = _MM_FLUSH_ZERO_MASK | _MM_DENORMALS_ZERO_MASK;

inline unsigned subnormal_mode() { return _mm_getcsr() & kSubnormalBits; }
inline void set_subnormal_mode(unsigned mode) { _mm_setcsr((_mm_getcsr() & ~kSubnormalBits) | mode); }

template <class Body>
void in_subnormal_mode(unsigned mode, const Body& body) {
  const unsigned own = subnormal_mode();
  if (own == mode) return body();
  const auto restore = c10::make_scope_exit([own] { set_subnormal_mode(own); });
  set_subnormal_mode(mode);
  body();
}

}  // namespace braid
