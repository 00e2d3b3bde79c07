#pragma once

#include <optional>
#include <string>
#include <vector>

namespace null_cuda {

/// A copy of the image if it is a cubin, or else nothing.
std::string copy_cubin(const void* image);

/// The bytes of each of a kernel's parameters, if the cubin has that kernel.
std::optional<std::vector<size_t>> parameter_bytes_of(const std::string& cubin, const std::string& kernel);

}  // namespace null_cuda
