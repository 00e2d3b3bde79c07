#pragma once

#include <vector>

#include "lowering/cost_model.h"
#include "lowering/passes/procedure.h"
#include "lowering/torchscript/pattern.h"

namespace braid {

/// A change to the steps that keeps the final contents of every live buffer.
struct Pass {
  const char* name;
  void (*run)(Procedure&, const CostModel&);
};

/// What a target adds to the making of a plan, to bring in its libraries. docs/internals/extending.md has an example of
/// each.
struct Rewrites {
  /// For the TorchScript graph. The first that matches wins.
  std::vector<Pattern> patterns;
  /// For the graph's operations, in order. They may give one to a library, or move temporaries to other strides.
  std::vector<void (*)(Graph&, const CostModel&)> graph_passes;
  /// For the steps. They run before any fusion, so the stages that they add fuse like all others.
  std::vector<Pass> passes;
  /// It runs after `passes`, if the codegen supports prologues.
  std::optional<Pass> prologue_pass = std::nullopt;
};

}  // namespace braid
