#pragma once

#include <memory>

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cpu/cpu_schedule.h"

namespace braid {

/// What the "cpu" codegen's `generate` gives, but with any valid schedule. That codegen's `build` makes it runnable.
std::unique_ptr<Executable> generate_for_cpu(const te::Kernel& kernel, const CpuSchedule& schedule,
                                             const CostModel& costs);

}  // namespace braid
