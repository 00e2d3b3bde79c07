#pragma once

#include <mutex>
#include <utility>

namespace braid {

/// Guards the open trace and every LazyBuffer. A thread may take it again while it holds it.
class RecorderLock {
 public:
  RecorderLock() { acquire(); }
  RecorderLock(const RecorderLock&) = delete;
  RecorderLock& operator=(const RecorderLock&) = delete;
  ~RecorderLock() { release(); }

  static void acquire() {
    if (depth_++ == 0) mutex_.lock();
  }
  static void release() {
    if (--depth_ > 0) return;
    if (after_release_ == nullptr) [[likely]]
      return mutex_.unlock();
    void (*const function)() = std::exchange(after_release_, nullptr);
    mutex_.unlock();
    function();
  }
  /// Whether letting go once releases the lock.
  static bool is_outermost() { return depth_ == 1; }
  /// For work that may take the GIL. The caller holds the lock, and calls `function` when it lets go for good.
  static void call_after_release(void (*function)()) { after_release_ = function; }

 private:
  // Unlike a recursive mutex, this can be released in a forked child.
  static inline std::mutex mutex_;
  static inline void (*after_release_)() = nullptr;
  static inline thread_local int depth_ = 0;
};

}  // namespace braid
