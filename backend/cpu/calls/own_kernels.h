#pragma once

#include "backend/execute/implementation.h"
#include "backend/target/settings.h"
#include "lowering/plan/rewrites.h"

namespace braid {

/// The implementations that this processor can run, and that these settings allow.
Implementations own_implementations(const Settings& settings);
/// The passes that prepare a plan for those implementations.
Rewrites own_rewrites();

// Each is in the file of its kind.
void add_products(Implementations& implementations);
void add_double_products(Implementations& implementations);
void add_small_products(Implementations& implementations);
void add_int4_products(Implementations& implementations);
void add_convolutions(Implementations& implementations);
void add_attention(Implementations& implementations);
void add_scatters(Implementations& implementations);
void add_selections(Implementations& implementations);

}  // namespace braid
