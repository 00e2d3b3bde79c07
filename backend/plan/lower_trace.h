#pragma once

#include "backend/trace/trace.h"
#include "lowering/plan/plan.h"

namespace braid {

/// Lowers each node, with its reads and writes made explicit. `dims` stand for those of Trace::collect_dims.
Graph lower_trace(const Trace& trace, c10::ArrayRef<Sym> dims);

/// The first tier: every op as the builtin that was recorded, in order.
Plan plan_as_recorded(const Trace& trace);

}  // namespace braid
