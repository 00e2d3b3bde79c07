#pragma once

#include "backend/execute/builtin.h"

namespace braid {

/// The axes along which a scatter's source and indices can be streamed, with each block accumulated into a total.
std::vector<CallAxis> axes_of_scatter(const Builtin& builtin, const CallStep& call);

}  // namespace braid
