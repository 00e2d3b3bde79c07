#pragma once

#include "lowering/streaming/savings.h"

namespace braid {

/// The rows of a block, or nothing if streaming the chain would not pay.
std::optional<int64_t> rows_in_a_block(const Chain& chain, const Savings& savings, const CostModel::Streaming& costs);

}  // namespace braid
