#pragma once

#include <c10/util/ArrayRef.h>

#include <string_view>

#include "ops/value_rules.h"

namespace braid {

/// What the rows of ops/braid_native_functions.yaml say of all the overloads of one name, in place or not.
struct OpFacts {
  std::string_view name;
  ValueCheck* checks;
  /// Null if it has no rule.
  RangeRule* range;
};

/// Generated, in the order of the names.
c10::ArrayRef<OpFacts> facts_of_ops();

}  // namespace braid
