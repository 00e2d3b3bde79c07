#pragma once

#include <mutex>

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
    if (--depth_ == 0) mutex_.unlock();
  }

 private:
  // Unlike a recursive mutex, this can be released in a forked child.
  static inline std::mutex mutex_;
  static inline thread_local int depth_ = 0;
};

}  // namespace braid
