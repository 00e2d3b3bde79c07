#pragma once

#include <string>

namespace null_cuda {

/// The next launch of a kernel with `name_part` in its name copies the first bytes of one of its arguments to `to`.
/// That shows the numbers which ATen's host code hands to its kernels. A null `to` calls it off.
void peek_at_next_launch(const std::string& name_part, size_t argument, void* to, size_t bytes);

}  // namespace null_cuda
