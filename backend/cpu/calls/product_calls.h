#pragma once

#include "backend/calls/product.h"
#include "backend/cpu/calls/prepared_prologue.h"

namespace braid {

/// Whether Braid's kernels for float32 and bfloat16 take it, at some sizes.
bool is_own_product(const calls::Product& call);

std::unique_ptr<PreparedCall> prepare_own_product(const calls::Product& call, c10::IntArrayRef values,
                                                  PreparedPrologue prologue);

}  // namespace braid
