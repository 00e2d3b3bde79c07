#pragma once

#include <cstddef>

namespace null_cuda {

/// The next launch copies the first bytes of one of its arguments to `to`. That shows the numbers which eager's host
/// code hands to its kernels.
void peek_at_next_launch(size_t argument, void* to, size_t bytes);

}  // namespace null_cuda
