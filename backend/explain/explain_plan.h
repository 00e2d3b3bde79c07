#pragma once

#include "backend/explain/explain_report.h"

namespace braid {

/// The plan's ops, buffers and steps, with the sizes of this run and no totals. `values` are those of its tape.
Explanation::Plan describe_plan(const Trace& trace, const Plan& plan, c10::IntArrayRef values);

/// About how much memory a description takes.
size_t size_in_bytes(const Explanation::Plan& plan);

/// What a kernel loads and stores, where no buffer counts more than once in each direction. For a call, the sizes of
/// its operands and results.
int64_t bytes_moved(const Plan& plan, const PlanStep& step, c10::IntArrayRef values);

}  // namespace braid
