#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>
#include <memory>

/// OpenMP's threads work only while the thread that owns them waits. The *crew* is Braid's own thread pool, which can
/// also work while that thread goes on. It has one thread fewer than `torch.set_num_threads` allows, which leaves a
/// core for the caller. Work is always divided for the full count, so its bits do not depend on who does it.
namespace braid {

struct SharedCrew;

/// Work that the crew does in the background.
class Errand {
 public:
  /// Null if the crew is busy, or there can be none. ATen has one thread inside `work`, which must not throw.
  static std::unique_ptr<Errand> start(std::function<void()> work);

  explicit Errand(SharedCrew& shared) : shared_(shared) {}
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  /// Helps with the work until it is done.
  ~Errand();

 private:
  SharedCrew& shared_;
};

/// OpenMP's threads spin for milliseconds after their work, on the cores that an errand needs. So while errands keep
/// coming, the crew takes their place. Returns false, without calling `lead`, at any other time or if it is busy.
bool lead_crew_if_awake(c10::function_ref<void()> lead);

/// Waits for the work of the errand that is running, if any, without helping.
void wait_for_errand();
/// The same, and no other errand starts.
void stop_crew();
/// The crew's threads do not exist in a forked child.
void forget_crew_after_fork();

}  // namespace braid
