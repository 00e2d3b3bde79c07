#pragma once

#include <cstddef>
#include <functional>

namespace braid {

/// How many compiles may run at once. In the background, the program keeps at least half of the cores.
size_t build_threads();

/// Calls `build` for 0 to count - 1, waits for all, and rethrows a failure.
void build_in_parallel(size_t count, const std::function<void(size_t)>& build);

/// Makes builds give up soon, so that the process can exit.
void cancel_builds();
bool builds_are_cancelled();

}  // namespace braid
