#pragma once

#include "backend/storage/lazy_buffer.h"
#include "backend/trace/trace.h"

namespace braid {

/// Computes a pending tensor into separate memory, without flushing the trace. The result is undefined unless a few
/// small integer ops give the tensor: only those are cheap to run twice, and sure to give exactly the values that a
/// plan will. `buffers` is indexed by slot. The caller holds no lock.
at::Tensor compute_on_the_side(const Trace& trace, c10::ArrayRef<LazyBuffer*> buffers, const Layout& layout,
                               const Trace::Operand& place);

}  // namespace braid
