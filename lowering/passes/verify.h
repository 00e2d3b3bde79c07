#pragma once

#include <string_view>

#include "lowering/passes/procedure.h"

namespace braid {

/// What the passes so far promise about each kernel, beyond what ir.h does.
enum class KernelForm : uint8_t {
  /// Before separate_overlaps: it has one store, and may read that buffer anywhere.
  Stage,
  /// From then on: it may have several stores, and reads what it writes only at the very elements that it writes.
  Separated,
};

/// Throws if the procedure breaks an invariant of ir.h, procedure.h or passes.h, naming the pass, the step and the
/// rule. It looks only at hints, so it records nothing on the tape, and vouches only for the sizes being planned.
void verify(const Procedure& procedure, std::string_view after_pass, KernelForm form);

}  // namespace braid
