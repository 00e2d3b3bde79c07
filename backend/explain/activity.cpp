#include "backend/explain/activity.h"

#include <array>
#include <chrono>
#include <utility>

#include "backend/explain/origin.h"

namespace braid {
namespace {

using ActivityTime = std::chrono::steady_clock::time_point;

/// Python and dispatch take some microseconds for an op, and a library's bookkeeping some hundreds between two steps.
constexpr auto kLongestPythonStretch = std::chrono::milliseconds(1);

std::atomic<ActivityTime> last_restart;

struct ActivityClock {
  Activity current = Activity::Python;
  ActivityTime since;
  std::array<double, static_cast<size_t>(Activity::kCount)> seconds{};
};
thread_local ActivityClock activity_clock;

}  // namespace

void ActivityScope::enter(Activity activity) {
  outer_ = activity_clock.current;
  switch_to(activity);
}

void ActivityScope::switch_to(Activity activity) {
  ActivityClock& clock = activity_clock;
  if (const ActivityTime restart = last_restart.load(); clock.since < restart) {
    clock = {clock.current, restart};
    skip_earlier_autograd_nodes();
  }
  const ActivityTime now = std::chrono::steady_clock::now();
  const auto elapsed = now - std::exchange(clock.since, now);
  Activity ended = std::exchange(clock.current, activity);
  if (ended == Activity::Python && elapsed > kLongestPythonStretch) ended = Activity::Elsewhere;
  clock.seconds[static_cast<size_t>(ended)] += std::chrono::duration<double>(elapsed).count();
}

double take_seconds(Activity activity) {
  return std::exchange(activity_clock.seconds[static_cast<size_t>(activity)], 0);
}

void restart_activity_clocks() { last_restart = std::chrono::steady_clock::now(); }

}  // namespace braid
