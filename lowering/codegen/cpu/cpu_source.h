#pragma once

#include <string>
#include <vector>

#include "lowering/codegen/cpu/cpu_schedule.h"
#include "lowering/tensorexpr/ir.h"

namespace braid {

/// CpuWork explains the last five arguments.
using CpuEntry = void (*)(void* const* pointers, const int64_t* sizes, const int64_t* scalars, int64_t begin,
                          int64_t end, int64_t split, int64_t splits, char* partials);

struct CpuSource {
  /// Defines the function that the macro KERNEL names.
  std::string text;
  /// If the schedule takes any length, that comes first.
  std::vector<Sym> sizes;
};

/// Assumes: the schedule is valid for the kernel.
CpuSource print_cpu_source(const te::Kernel& kernel, const CpuSchedule& schedule);

extern const char* const kCpuPrelude;

}  // namespace braid
