#pragma once

#include "backend/calls/attention.h"
#include "backend/cpu/calls/prepared_prologue.h"

namespace braid {

/// Whether Braid's own kernels can compute it.
bool is_own_attention(const calls::Attention& call);
/// The number of query positions in one head.
Sym queries_of(const calls::Attention& call);
std::unique_ptr<PreparedCall> prepare_own_attention(const calls::Attention& call, c10::IntArrayRef values,
                                                    PreparedPrologue prologue);

}  // namespace braid
