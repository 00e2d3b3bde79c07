#pragma once

#include "backend/target/target.h"
#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

namespace braid {

/// Lowers each node into a TorchScript graph, and makes the plan. `dims` stand for those of Trace::collect_dims.
Plan plan_trace(const Trace& trace, c10::ArrayRef<Sym> dims, const Target& target, Codegen& codegen);

/// The peak of the plan that this run would get. It compiles nothing.
int64_t peak_if_planned(const Trace& trace, const Target& target, const Codegen& codegen);

/// The first tier: every op as the builtin that was recorded, in order. It serves this run of the trace alone.
Plan plan_as_recorded(const Trace& trace);

}  // namespace braid
