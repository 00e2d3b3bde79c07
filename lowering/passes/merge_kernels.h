#pragma once

#include <optional>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// One kernel that does what `first` and then `second` do, if they can share a loop nest that is no slower.
std::optional<te::Kernel> merge_kernels(te::Kernel first, te::Kernel second, const CostModel& costs);

}  // namespace braid
