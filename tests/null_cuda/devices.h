#pragma once

#include "api.h"

namespace null_cuda {

/// The properties of both devices, but for their memory, which tests choose.
const cudaDeviceProp& h100();

}  // namespace null_cuda
