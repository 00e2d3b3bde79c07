#pragma once

#include "lowering/routine.h"

/// For calls whose operands are two matrices or batches of them, after a bias or a total if there are three.
namespace braid {

/// The batch, the rows and the columns. The terms too, if the call does no more than add the product to its bias.
std::vector<CallAxis> axes_of_product(const CallStep& call, bool is_plain_sum);

inline int64_t depth_of_product(const CallStep& call) { return call.operands.end()[-2].view.sizes.back().hint(); }

}  // namespace braid
