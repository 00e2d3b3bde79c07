#pragma once

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <vector>

#include "lowering/codegen/cpu/subnormals.h"

namespace braid {

/// Every thread treats subnormals as the caller does, or an element's value would depend on which one computed it.
template <class Work>
void share_out(int64_t count, int64_t grain, const Work& work) {
  at::parallel_for(0, count, grain, [&, callers_mode = subnormal_mode()](int64_t begin, int64_t end) {
    const unsigned own_mode = subnormal_mode();
    set_subnormal_mode(callers_mode);
    work(begin, end);
    set_subnormal_mode(own_mode);
  });
}

/// Tasks that threads take one by one. Each thread has a range of its own, so that it finds its data in cache from one
/// call to the next. When that is done it helps the others: cores seldom run at the same speed.
class TaskQueue {
 public:
  /// Each of `threads` calls `work(next)` once, and `next()` gives it a task's number until none is left.
  template <class Work>
  static void run(int64_t tasks, int64_t threads, const Work& work) {
    if (std::min(threads, tasks) <= 1) {
      int64_t taken = 0;
      return work([&] { return taken < tasks ? std::optional(taken++) : std::nullopt; });
    }
    TaskQueue queue(tasks, std::min(threads, tasks));
    share_out(std::ssize(queue.ranges_), 1, [&](int64_t own, int64_t /*end*/) {
      size_t ranges_done = 0;
      work([&] { return queue.take(own, ranges_done); });
    });
  }

 private:
  struct alignas(64) Range {  // a cache line each
    std::atomic<int64_t> next;
    int64_t end;
  };

  TaskQueue(int64_t tasks, int64_t threads) : ranges_(threads) {
    for (int64_t k = 0; k < threads; ++k) {
      ranges_[k].next = tasks * k / threads;
      ranges_[k].end = tasks * (k + 1) / threads;
    }
  }

  std::optional<int64_t> take(size_t own, size_t& ranges_done) {
    for (; ranges_done < ranges_.size(); ++ranges_done) {
      Range& range = ranges_[(own + ranges_done) % ranges_.size()];
      const int64_t task = range.next.fetch_add(1, std::memory_order_relaxed);
      if (task < range.end) return task;
    }
    return std::nullopt;
  }

  std::vector<Range> ranges_;
};

/// The threads that this much work repays, if each needs `work_of_a_thread`. Inside another's task it is one.
inline int64_t threads_for(int64_t work, int64_t work_of_a_thread) {
  if (work < 2 * work_of_a_thread || at::in_parallel_region()) return 1;
  return std::min<int64_t>(work / work_of_a_thread, at::get_num_threads());
}

}  // namespace braid
