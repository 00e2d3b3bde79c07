#pragma once

#include "backend/gpu/gpu.h"

namespace braid {

Gpu& cuda_gpu();

}  // namespace braid
