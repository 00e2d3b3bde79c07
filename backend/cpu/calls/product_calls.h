#pragma once

#include "backend/calls/product.h"
#include "lowering/routine.h"

namespace braid {

/// Whether Braid's kernels for float32 and bfloat16 take it, at some sizes.
bool is_own_product(const calls::Product& call);

/// `computed` is the factor that the call's prologue stands for, or null.
std::unique_ptr<PreparedCall> prepare_own_product(const calls::Product& call, c10::IntArrayRef values,
                                                  const View* computed);

}  // namespace braid
