#pragma once

#include "backend/execute/builtin.h"

namespace braid {

/// The axes along which a product can be streamed: the batch, the rows and the columns, and also K if the call only
/// adds the product to its bias.
std::vector<CallAxis> axes_of_product(const Builtin& builtin, const CallStep& call);

}  // namespace braid
