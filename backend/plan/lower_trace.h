#pragma once

#include "backend/plan/planner.h"
#include "backend/target/target.h"
#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

namespace braid {

/// Lowers each node into a TorchScript graph, and makes the plan. `dims` stand for those of Trace::collect_dims.
Plan plan_trace(const Trace& trace, c10::ArrayRef<Sym> dims, const Target& target, Codegen& codegen);

/// The peak of the plan that this run would get. It compiles nothing.
int64_t peak_if_planned(const Trace& trace, const Target& target, const Codegen& codegen);

/// The same as `plan_trace` without the target's rewrites, or nothing if an op would be a call.
/// Assumes: the codegen needs no `build` and streams nothing, and no two tensors share a storage.
std::optional<Plan> plan_of_kernels_alone(const Trace& trace, c10::ArrayRef<Sym> dims, Codegen& codegen);

/// Every op as the builtin that was recorded, in order. It serves this run of the trace alone.
Plan plan_as_recorded(const Trace& trace);

/// For a graph that has no plan. As `plan_as_recorded`, but if the codegen has `for_single_ops`, each op is computed as
/// a plan would compute it.
Plan plan_op_by_op(const Trace& trace, const PlanContext& context);

}  // namespace braid
