#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>

namespace braid {

/// How many compiles may run at once. In the background, the program keeps at least half of the cores.
size_t build_threads();

/// Calls `build` for 0 to count - 1, waits for all, and rethrows a failure, after which no more are started.
void build_in_parallel(size_t count, const std::function<void(size_t)>& build);

/// Sleeps until `is_over` holds, and returns false if the deadline comes first. It tests `is_over` again after each
/// Ctrl-C, `cancel_builds` and `announce_build_event`. A condition variable would not do, since a signal handler cannot
/// notify one.
bool wait_for_build_event(const std::function<bool()>& is_over, std::chrono::steady_clock::time_point deadline =
                                                                    std::chrono::steady_clock::time_point::max());
void announce_build_event();

/// Makes builds give up soon, so that the process can exit.
void cancel_builds();
bool builds_are_cancelled();

/// While one lives, Ctrl-C makes this thread's builds throw BuildInterrupted. The program's own handler still runs.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();
};
bool build_is_interrupted();

/// While one lives, a build of this thread that finds a kernel in no cache throws BuildInterrupted.
class CachedKernelsOnly {
 public:
  CachedKernelsOnly();
  CachedKernelsOnly(const CachedKernelsOnly&) = delete;
  CachedKernelsOnly& operator=(const CachedKernelsOnly&) = delete;
  ~CachedKernelsOnly();
};

/// While one lives, this thread's plans compile their kernels even where those could be interpreted.
class CompilingAtOnce {
 public:
  CompilingAtOnce();
  CompilingAtOnce(const CompilingAtOnce&) = delete;
  CompilingAtOnce& operator=(const CompilingAtOnce&) = delete;
  ~CompilingAtOnce();

  static bool is_wanted();
};

/// Names the calling thread, and lowers its priority and that of the compilers that it starts.
void become_background_thread(const char* name);

/// Nothing is wrong with the build, and it may be tried again.
struct BuildInterrupted : std::exception {};

}  // namespace braid
