#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>

#include "lowering/cost_model.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// Whether anything but the two kernels may read what they store in a buffer.
using IsReadElsewhere = c10::function_ref<bool(int buffer)>;

/// One kernel that does what `first` and then `second` do, if they can share a loop nest that is no slower.
std::optional<te::Kernel> merge_kernels(te::Kernel first, te::Kernel second, IsReadElsewhere is_read_elsewhere,
                                        const CostModel& costs);

}  // namespace braid
