#pragma once

#include "backend/cuda/replay/gpu.h"

namespace braid {

Gpu& cuda_gpu();

}  // namespace braid
