#pragma once

#include "backend/target/settings.h"
#include "lowering/plan/rewrites.h"

namespace braid {

/// Gives products, convolutions, attention and dropout to Braid's own kernels, and arranges the plan around them.
Rewrites own_kernel_rewrites(const Settings& settings);

}  // namespace braid
