#pragma once

#include "backend/target/settings.h"
#include "lowering/plan/rewrites.h"

namespace braid {

/// Gives float32 products and convolutions to Braid's own kernels. Each keeps its builtin, for the sizes and layouts
/// that those do not suit.
Rewrites own_kernel_rewrites(const Settings& settings);

}  // namespace braid
