#pragma once

#include "lowering/codegen/cpu/cpu_schedule.h"
#include "lowering/loops/nest.h"

namespace braid {

/// The nest does the work items from `begin` up to `end`. With `splits` > 1 it sweeps only part number `split` of the
/// reduced axes and saves its accumulators; a last run with split == splits merges them.
struct CpuLoops {
  /// If the schedule takes any length, that is its first size.
  loops::Nest nest;
  Sym items;
  /// The most parts that the reduced axes can be split into.
  Sym max_splits = 1;
  /// For one item and one split.
  int64_t partial_bytes = 0;
};

/// Assumes: the schedule is valid for the kernel.
CpuLoops make_cpu_loops(const te::Kernel& kernel, const CpuSchedule& schedule);

}  // namespace braid
