#pragma once

#include "lowering/codegen/cuda/cuda_schedule.h"
#include "lowering/loops/nest.h"

namespace braid {

/// What one thread does. It is given its number in its block as `thread`, and the fields of the prelude's Place.
/// Assumes: the kernel went through prepare_for_cuda, and the schedule is valid for it.
loops::Nest make_cuda_loops(const te::Kernel& kernel, const CudaSchedule& schedule);

/// How many 8-byte words of partial results each block of a split reduction saves. A result of any type takes one word.
int64_t partial_words(const te::Kernel& kernel, const CudaSchedule& schedule);

}  // namespace braid
