#pragma once

#include "backend/target/settings.h"
#include "ops/operator.h"

namespace braid {

class Gpu;

/// Whether it is mm, addmm or bmm.
bool is_plain_product(const Operator& op);

/// Runs such an op, and then a ReLU if asked, as one call of the GPU's library where that keeps the numbers. Returns
/// false if the op is better left to ATen. All tensors are backing tensors.
bool multiply_on(Gpu& gpu, c10::ArrayRef<c10::IValue> arguments, const at::Tensor& out, bool applies_relu,
                 const Settings& settings);

}  // namespace braid
