#pragma once

#include "backend/execute/builtin.h"

namespace braid {

/// The batch, the rows and the columns. The terms too, if the call does no more than add the product to its bias.
std::vector<CallAxis> axes_of_product(const Builtin& builtin, const CallStep& call);

}  // namespace braid
