#pragma once

#include "lowering/tensorexpr/ir.h"

namespace braid {

/// Whether a kernel gives the same with only the lowest byte of each Int, as logic on masks and arithmetic on images
/// do, and all its accesses are bytes that are adjacent or the same along the axis.
bool computes_in_bytes(const te::Kernel& kernel, int lane_axis);

}  // namespace braid
