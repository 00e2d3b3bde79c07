#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

/// The threads that a plan's steps run on. They are ATen's OpenMP threads, or the same number from crew.h, so
/// `torch.set_num_threads` governs them.
namespace braid {

/// Calls `lead` on this thread, while the others wait for the parts that it offers them through `run_parts`. A series
/// of steps thus enters one parallel region. Each step wakes only the threads that it has work for, and never waits for
/// one that has not started yet. An ATen op inside would run on one thread.
void with_team(c10::function_ref<void()> lead);

/// How many parts could run at once. Inside a part it is 1.
int64_t available_threads();

/// Calls `work` for each number below `parts`, side by side, and returns when all are done. Every thread treats
/// subnormals as the caller does, or an element's value would depend on which one computed it.
/// Part 0 starts at once, so the others may wait for it. Assumes: there are at most `available_threads()`.
void run_parts(int64_t parts, c10::function_ref<void(int64_t)> work);

/// While one exists, its thread divides work as if it had so many threads, and then does and times the parts itself.
/// That shows how evenly a larger machine would be loaded.
class Rehearsal {
 public:
  explicit Rehearsal(int64_t thread_count);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  /// This thread's, or null.
  static Rehearsal* current();

  const int64_t threads;
  /// The time that the other threads would have taken over so far: that of all parts but the longest of each
  /// `run_parts`.
  double seconds_beside_busiest = 0;
};

}  // namespace braid
