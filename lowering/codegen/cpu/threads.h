#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>
#include <vector>

#include "lowering/codegen/cpu/team.h"
#include "lowering/cores.h"
#include "lowering/threading.h"

/// Ways to divide work among the threads of team.h.
namespace braid {

/// How many threads this much work justifies, if each needs at least `work_of_a_thread`. Inside a parallel task it is
/// 1.
inline int64_t threads_for(int64_t work, int64_t work_of_a_thread) {
  return work < 2 * work_of_a_thread ? 1 : std::min(work / work_of_a_thread, available_threads());
}

inline Threading threading_of(int64_t threads) { return threads > 1 ? Threading::Team : Threading::One; }

/// Calls `work(begin, end)` for an equal range of the items on each of up to so many threads.
template <class Work>
void share_out(int64_t items, int64_t threads, const Work& work) {
  const int64_t parts = std::min({items, threads, available_threads()});
  if (parts > 0) run_parts(parts, [&](int64_t part) { work(items * part / parts, items * (part + 1) / parts); });
}

/// A work-stealing queue. Each thread starts on its own range of tasks, so that it finds its data in cache from one
/// call to the next, and then helps the others. A range's first task is never stolen, so no thread is woken for
/// nothing.
class TaskQueue {
 public:
  /// Each of up to `threads` calls `work(next)` once, and `next()` gives it a task's number until none is left.
  /// Assumes: `work` takes tasks until then.
  template <class Work>
  static void run(int64_t tasks, int64_t threads, const Work& work) {
    const int64_t parts = threads > 1 ? std::min({tasks, threads, available_threads()}) : 1;
    if (parts <= 1) {
      int64_t taken = 0;
      return work([&] { return taken < tasks ? std::optional(taken++) : std::nullopt; });
    }
    TaskQueue queue(tasks, parts);
    run_parts(parts, [&](int64_t own) {
      std::optional<int64_t> first = queue.ranges_[own].first;
      size_t ranges_done = 0;
      work([&] { return first ? std::exchange(first, std::nullopt) : queue.take(own, ranges_done); });
    });
  }

 private:
  struct alignas(kCacheLineBytes) Range {
    int64_t first;
    std::atomic<int64_t> next;
    int64_t end;
  };

  /// In a rehearsal the parts run one after another, and the first would take every task.
  TaskQueue(int64_t tasks, int64_t threads)
      : ranges_(threads), ranges_tried_(Rehearsal::current() != nullptr ? 1 : threads) {
    for (int64_t k = 0; k < threads; ++k) {
      ranges_[k].first = tasks * k / threads;
      ranges_[k].next = ranges_[k].first + 1;
      ranges_[k].end = tasks * (k + 1) / threads;
    }
  }

  std::optional<int64_t> take(size_t own, size_t& ranges_done) {
    for (; ranges_done < ranges_tried_; ++ranges_done) {
      Range& range = ranges_[(own + ranges_done) % ranges_.size()];
      const int64_t task = range.next.fetch_add(1, std::memory_order_relaxed);
      if (task < range.end) return task;
    }
    return std::nullopt;
  }

  std::vector<Range> ranges_;
  size_t ranges_tried_;
};

}  // namespace braid
