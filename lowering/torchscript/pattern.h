#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lowering/graph.h"

namespace braid {

/// Gives a chain of declared ops to a library, as one call that takes the first op's operands and leaves the last op's
/// result.
///
/// Each later op must be the only reader of the result before it, which no tensor may hold, and take no other tensor.
/// It must keep the dtype, and each element in its place; a reshaping view between the two does no harm.
struct Pattern {
  /// Functional overloads, as in {"addmm", "relu"}. They match their in-place forms too, apart from the first.
  std::vector<std::string> chain;
  /// Takes the ops of a match. Null declines it.
  std::function<std::shared_ptr<const Routine>(c10::ArrayRef<Operation> matched)> make_routine;
};

}  // namespace braid
