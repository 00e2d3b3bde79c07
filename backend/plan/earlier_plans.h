#pragma once

#include "backend/plan/size_pattern.h"
#include "backend/trace/trace.h"
#include "lowering/codegen/codegen.h"

/// Marks in the kernel cache for the plans that some process has made, whose kernels are probably there too. A mark is
/// only a hint: a wrong one costs the time of planning, and never changes a plan.
namespace braid {

void mark_as_planned(const Trace& trace, const SizePattern& pattern, const Codegen& codegen);
bool was_planned_before(const Trace& trace, const SizePattern& pattern, const Codegen& codegen);

}  // namespace braid
