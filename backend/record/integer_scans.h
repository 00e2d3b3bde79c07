#pragma once

#include "backend/storage/lazy_buffer.h"

/// The range of integers that are in the host's memory. The caller holds no lock.
namespace braid {

/// The range of a backing tensor's elements, other than `ignored`.
ValueRange scan_integers(const at::Tensor& integers, std::optional<int64_t> ignored);

/// The same for a view of what a buffer held before any pending work. The buffer remembers the answer.
ValueRange range_in_memory(LazyBuffer& buffer, const Layout& layout, int64_t offset, std::optional<int64_t> ignored);

/// The buffer's memory before any pending work, in the ordinary order. Null if it has none.
c10::Storage present_memory(const LazyBuffer& buffer);

}  // namespace braid
