#pragma once

#include <functional>
#include <vector>

#include "lowering/passes/procedure.h"
#include "lowering/torchscript/pattern.h"

namespace braid {

/// What a target adds to the making of a plan, to bring in its libraries. docs/extending.md has an example of each.
struct Rewrites {
  /// For the TorchScript graph. The first that matches wins.
  std::vector<Pattern> patterns;

  struct Pass {
    const char* name;
    std::function<void(Procedure&)> run;
  };
  /// For the steps. They run before any fusion, so the stages that they add fuse like all others.
  std::vector<Pass> passes;
};

}  // namespace braid
