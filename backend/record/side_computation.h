#pragma once

#include "backend/storage/lazy_buffer.h"
#include "backend/trace/trace.h"

namespace braid {

/// Computes a pending tensor into memory of its own, and leaves the trace as it is. The result is undefined unless a
/// few small ops on integers give it: only those are cheap to run twice, and sure to give a plan's very values.
/// `buffers` are by slot. The caller holds no lock.
at::Tensor compute_on_the_side(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Layout& layout,
                               const Trace::Operand& place);

}  // namespace braid
