#pragma once

#include <string>

namespace braid {

/// NVRTC's version and options, for cache keys.
std::string nvrtc_toolchain(int architecture);

/// Compiles the CUDA prelude and one kernel to a cubin that runs on sm_<architecture>, or to PTX if that is too new for
/// NVRTC. Needs no GPU and no driver.
std::string compile_cubin(const std::string& name, const std::string& source, int architecture);

}  // namespace braid
