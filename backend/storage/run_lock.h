#pragma once

#include <shared_mutex>

namespace braid {

/// Held while a plan runs. Runs on different tensors share it, unless they use something that the process has only one
/// of: a GPU's stream and graphs, an explanation, or PyTorch's flags.
///
/// It is taken before the RecorderLock, never after it, and nothing may take the GIL under it. A thread that has it
/// alone may take it again.
class RunLock {
 public:
  enum class Mode : uint8_t { Shared, Alone };

  explicit RunLock(Mode mode) : mode_(mode), is_outermost_(!is_held_) {
    if (!is_outermost_) return;
    if (mode == Mode::Alone) {
      mutex_.lock();
    } else {
      mutex_.lock_shared();
    }
    is_held_ = true;
  }
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;
  ~RunLock() {
    if (!is_outermost_) return;
    is_held_ = false;
    if (mode_ == Mode::Alone) {
      mutex_.unlock();
    } else {
      mutex_.unlock_shared();
    }
  }

 private:
  static inline std::shared_mutex mutex_;
  static inline thread_local bool is_held_ = false;
  Mode mode_;
  bool is_outermost_;
};

}  // namespace braid
