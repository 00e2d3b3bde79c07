#pragma once

#include "backend/target/recurrence.h"

namespace braid {

/// Null on a processor for which Braid has no kernels.
const Sweeper* own_sweeper();

}  // namespace braid
