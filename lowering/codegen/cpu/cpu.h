#pragma once

#include <memory>

#include "lowering/codegen/codegen.h"
#include "lowering/codegen/cpu/cpu_schedule.h"

namespace braid {

/// What `generate` of the "cpu" or the "cpu-tiles" codegen gives, but with any valid schedule.
std::unique_ptr<Executable> generate_for_cpu(Codegen& codegen, const te::Kernel& kernel, const CpuSchedule& schedule);

}  // namespace braid
