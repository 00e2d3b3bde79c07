#pragma once

// What a codegen in another shared library needs; link Braid::codegen.
// Implement the interface in lowering/codegen/codegen.h, and select it with BRAID_CODEGEN. examples/codegen is one.
// Unstable: anything here may change in any release, so build a codegen again for each Braid.

#include "lowering/codegen/codegen.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/schedule.h"
