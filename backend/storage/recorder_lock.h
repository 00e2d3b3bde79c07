#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <utility>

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
    if (holder_.load(std::memory_order_relaxed) != __builtin_thread_pointer()) {
      mutex_.lock();
      holder_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
    }
    ++depth_;
  }
  static void release() {
    if (--depth_ > 0) return;
    holder_.store(nullptr, std::memory_order_relaxed);
    mutex_.unlock();
  }

  /// Lets go of the lock until `is_done` holds, looking again after each `notify`. Assumes: it is held just once.
  template <class Condition>
  static void wait_until(const Condition& is_done) {
    while (!is_done()) {
      const int depth = std::exchange(depth_, 0);
      holder_.store(nullptr, std::memory_order_relaxed);
      std::unique_lock held(mutex_, std::adopt_lock);
      changed_->wait(held);
      held.release();
      holder_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
      depth_ = depth;
    }
  }
  static void notify() { changed_->notify_all(); }
  /// The threads that were waiting do not exist in a forked child.
  static void forget_waiters() { changed_ = new std::condition_variable; }

 private:
  // Unlike a recursive mutex, this can be released in a forked child.
  static inline std::mutex mutex_;
  /// Leaked: threads may wait during exit.
  static inline std::condition_variable* changed_ = new std::condition_variable;
  /// Each op takes the lock three times, and a thread_local in a shared library would cost a call at each of them.
  static inline std::atomic<const void*> holder_ = nullptr;
  static inline int depth_ = 0;
};

}  // namespace braid
