#pragma once

#include "lowering/codegen/cpu/cpu_schedule.h"
#include "lowering/loops/nest.h"

namespace braid {

/// The nest takes the arguments `begin`, `end`, `split` and `splits`, which CpuWork explains. If the schedule takes any
/// length, that is its first size.
/// Assumes: the schedule is valid for the kernel.
loops::Nest make_cpu_loops(const te::Kernel& kernel, const CpuSchedule& schedule);

}  // namespace braid
