#pragma once

#include "backend/execute/builtin.h"

namespace braid {

/// Those along which a scatter's source and indices can be cut, with each part folded into a total.
std::vector<CallAxis> axes_of_scatter(const Builtin& builtin, const CallStep& call);

}  // namespace braid
