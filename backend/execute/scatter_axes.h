#pragma once

#include "backend/execute/builtin.h"

/// The directions in which scatters go through their sources. Each part is added to the whole destination, in order.
namespace braid {

std::vector<CallAxis> axes_of_index_add(const Builtin& builtin, const CallStep& call);
std::vector<CallAxis> axes_of_index_put(const Builtin& builtin, const CallStep& call);
/// scatter_add and scatter_reduce, along `dim` only.
std::vector<CallAxis> axes_of_scatter(const Builtin& builtin, const CallStep& call);
std::vector<CallAxis> axes_of_embedding_gradient(const Builtin& builtin, const CallStep& call);

}  // namespace braid
