#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <exception>
#include <vector>

#include "lowering/cores.h"

/// How the threads of team.h hand work to each other.
namespace braid {

/// Where one thread of a team waits for work. Its state has 32 bits, so that the thread can sleep on it as a futex.
class alignas(kCacheLineBytes) Seat {
 public:
  enum class State : int32_t {
    Idle,
    Offered,
    Working,
    /// These three make `Team::serve` return. The last two are for crew.h.
    Dismissed,
    ErrandOffered,
    ErrandDone,
  };

  void set(State state) {
    state_.store(state);
    state_.notify_all();
  }
  bool change(State from, State to) { return state_.load() == from && state_.compare_exchange_strong(from, to); }
  State state() const { return state_.load(); }
  /// Waits until the state differs from this one, and returns the new state.
  State wait_while(State state, bool may_spin) const;

 private:
  std::atomic<State> state_{State::Idle};
};

/// Member k has seat k, and is offered part k. The leader does part 0, and then any part that no member has taken yet.
/// So the work gets done even if a seat has no thread.
class Team {
 public:
  explicit Team(int64_t size) : seats_(size), may_spin_(size <= usable_cores()) {}

  int64_t size() const { return std::ssize(seats_); }
  Seat& seat(int64_t member) { return seats_[member]; }

  /// Does the parts that are offered to this seat, until its state says to stop. Returns that state.
  Seat::State serve(int64_t member);
  void lead(int64_t parts, c10::function_ref<void(int64_t)> work);
  void dismiss();

 private:
  void do_part(int64_t part);

  std::vector<Seat> seats_;
  /// With more threads than cores, one that spins keeps another from its work.
  const bool may_spin_;
  c10::function_ref<void(int64_t)> work_;
  /// The leader's.
  unsigned subnormal_mode_ = 0;
  std::atomic<bool> has_failed_{false};
  std::exception_ptr failure_;
};

/// Calls `lead` with this thread as the leader of the team, for `run_parts` and `available_threads`.
void as_leader_of(Team& team, c10::function_ref<void()> lead);

}  // namespace braid
