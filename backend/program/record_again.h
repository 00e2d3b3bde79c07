#pragma once

#include "backend/trace/trace.h"

namespace braid {

/// Gives a kept trace's ops to the recorder one by one, as its function would, so that an op which refuses its values
/// raises with just the earlier ones done. `operands` are the trace's, with this run's offsets. `storages` has a braid
/// storage for each live slot, and null for the others.
void record_again(const Trace& trace, c10::ArrayRef<Trace::Operand> operands, std::vector<c10::Storage> storages);

}  // namespace braid
