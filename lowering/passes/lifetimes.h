#pragma once

#include <optional>
#include <vector>

#include "lowering/passes/procedure.h"

/// When buffers hold memory, and how much of it at once.
namespace braid {

/// The steps from a buffer's first use to its last. It covers the whole of any loop that uses the buffer, unless the
/// buffer holds just one block of that loop.
struct Lifetime {
  bool is_used() const { return first <= last; }

  size_t first = SIZE_MAX, last = 0;
  /// The loop that needs it in each block, if no later step does.
  std::optional<size_t> ends_with_loop = std::nullopt;
};

/// By buffer, from the uses of each step.
std::vector<Lifetime> lifetimes_of(const std::vector<Buffer>& buffers, std::vector<std::vector<BufferUse>> uses,
                                   c10::ArrayRef<Loop> loops);
std::vector<Lifetime> lifetimes_of(const Procedure& procedure);

/// The most memory that a run holds. It leaves out the inputs that outlast the run, and what calls allocate inside.
struct Peak {
  int64_t bytes = 0;
  size_t step = 0;
};

Peak peak_of(const std::vector<Buffer>& buffers, const std::vector<Lifetime>& lifetimes,
             c10::function_ref<int64_t(size_t buffer)> bytes_of);
/// These two use the sizes' hints, and add no guard.
Peak peak_of(const Procedure& procedure);
/// With every operation as a builtin.
Peak peak_of(const Graph& graph);

}  // namespace braid
