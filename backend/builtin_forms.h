#pragma once

#include "ops/operator.h"

/// The other ways in which a plan calls a recorded op. All tensors are backing tensors, and the recorder's lock is
/// held.
namespace braid {

/// The `out=` overload if it really writes in place, as those of matrix products and pointwise ops do. Most others
/// compute elsewhere and copy.
const c10::OperatorHandle* out_form(const Operator& op);

/// Takes addmm's arguments. On CUDA this is one cuBLASLt call, where its epilogue is seen to keep NaN.
void addmm_with_relu(c10::ArrayRef<c10::IValue> arguments, at::Tensor out);

}  // namespace braid
