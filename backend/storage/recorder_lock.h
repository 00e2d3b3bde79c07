#pragma once

#include <condition_variable>
#include <mutex>

namespace braid {

/// Guards what threads share while they record: the open traces, what has been learned, and every LazyBuffer. It is
/// held for bookkeeping only, and never while a plan runs or is compiled. A thread may take it again while it holds it.
///
/// Deleters take it, with the GIL held. So nothing may take the GIL under it, as copying or dropping a user's tensor
/// can.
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

  /// Lets go of the lock until `is_done` holds, looking again after each `notify`. Assumes: it is held just once.
  template <class Condition>
  static void wait_until(const Condition& is_done) {
    std::unique_lock held(mutex_, std::adopt_lock);
    changed_->wait(held, is_done);
    held.release();
  }
  static void notify() { changed_->notify_all(); }
  /// The threads that were waiting do not exist in a forked child.
  static void forget_waiters() { changed_ = new std::condition_variable; }

 private:
  // Unlike a recursive mutex, this can be released in a forked child.
  static inline std::mutex mutex_;
  /// Leaked: threads may wait during exit.
  static inline std::condition_variable* changed_ = new std::condition_variable;
  static inline thread_local int depth_ = 0;
};

}  // namespace braid
