#pragma once

#include "backend/target/target.h"

namespace braid {

/// One GPU. Only a Braid that was built with CUDA defines this.
Target& cuda_target();

}  // namespace braid
