#pragma once

#include <atomic>
#include <cstdint>

/// Divides each thread's time between activities while an explanation is open.
namespace braid {

namespace detail {
inline std::atomic<bool> is_explaining{false};
}
inline bool is_explaining() { return detail::is_explaining.load(std::memory_order_relaxed); }

enum class Activity : uint8_t {
  /// Between two calls of Braid: the interpreter, and PyTorch's dispatcher and autograd.
  Python,
  /// A stretch between two calls that is too long to be the overhead of an op, such as an import or loading data.
  Elsewhere,
  Recording,
  /// Finding out what an op returns, at its first call with some sizes.
  Learning,
  /// All of a flush but its steps: finding or making a plan, and moving the tensors in and out.
  Flushing,
  RunningAtOnce,
  /// Explain's own work, and the steps of graphs, which it times one by one.
  Measuring,
  kCount,
};

/// Counts its lifetime towards an activity, except for that of nested scopes. Outside explain it does
/// nothing.
class ActivityScope {
 public:
  explicit ActivityScope(Activity activity) {
    if (is_explaining()) [[unlikely]]
      enter(activity);
  }
  ActivityScope(const ActivityScope&) = delete;
  ActivityScope& operator=(const ActivityScope&) = delete;
  ~ActivityScope() {
    if (is_timing()) [[unlikely]]
      switch_to(outer_);
  }

  bool is_timing() const { return outer_ != Activity::kCount; }
  /// Gives the rest of the scope's time to another activity. Assumes: it is timing.
  static void switch_to(Activity activity);

 private:
  void enter(Activity activity);

  Activity outer_ = Activity::kCount;
};

/// Returns and resets this thread's time in the activity, as of its last change of activity.
double take_seconds(Activity activity);

/// No thread's time before now will be counted.
void restart_activity_clocks();

}  // namespace braid
