#pragma once

#include "lowering/tensorexpr/ir.h"

namespace braid {

/// Whether a kernel can use one-byte SIMD lanes. Its results must depend only on the lowest byte of each Int, as in
/// logic on masks and arithmetic on images. All its accesses must be to bytes, and be contiguous or broadcast along the
/// axis.
bool computes_in_bytes(const te::Kernel& kernel, int lane_axis);

}  // namespace braid
