#pragma once

#include "lowering/codegen/codegen.h"

namespace braid {

/// For the CPU, where there is no compiler: it runs a kernel as ATen's ops, on a piece of its loop nest at a time. That
/// is slower than the recorded builtins, and is used only where a plan saves much memory.
Codegen& builtin_codegen();

}  // namespace braid
