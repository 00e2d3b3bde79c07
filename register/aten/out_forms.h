#pragma once

#include "ops/operator.h"

/// An `out=` call of a fusible op is recorded as that op and a copy, which fuse into a write to `out`.
namespace braid {

struct FusibleOp {
  /// With its namespace, and without its overload.
  std::string_view name;
  const Operator& (*get)();
};
/// Generated from ops/braid_native_functions.yaml.
c10::ArrayRef<FusibleOp> fusible_ops();

/// The fusible op that has this schema but for a last `out` argument, or null.
const Operator* functional_twin(const c10::FunctionSchema& schema);

/// Returns false, with the stack as it was, where `out` would be resized, or would change the op's dtype or errors.
bool record_out_form(const Operator& twin, torch::jit::Stack& stack);

}  // namespace braid
