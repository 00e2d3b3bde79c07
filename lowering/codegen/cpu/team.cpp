#include "lowering/codegen/cpu/team.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <immintrin.h>

#include <atomic>
#include <chrono>
#include <vector>

#include "lowering/codegen/cpu/subnormals.h"
#include "lowering/cores.h"

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;
using Work = c10::function_ref<void(int64_t)>;

/// A thread spins this long before it sleeps. Waking one takes tens of microseconds, and most waits are shorter.
constexpr auto kLongestSpin = std::chrono::microseconds(300);
constexpr int kSpinsBetweenLooksAtTheClock = 64;

template <class Body>
void in_subnormal_mode(unsigned mode, const Body& body) {
  const auto restore = c10::make_scope_exit([own = subnormal_mode()] { set_subnormal_mode(own); });
  set_subnormal_mode(mode);
  body();
}

/// Member k has seat k, and is offered part k. The leader does part 0, and then each part that is still on offer.
class Team {
 public:
  explicit Team(int64_t size) : seats_(size), may_spin_(size <= usable_cores()) {}

  int64_t size() const { return std::ssize(seats_); }

  void serve(int64_t member) {
    std::atomic<State>& seat = seats_[member].state;
    while (wait_while(seat, State::Idle) != State::Dismissed) {
      if (!take(seat, State::Working)) continue;
      do_part(member);
      set(seat, State::Idle);
    }
  }

  void lead(int64_t parts, Work work) {
    work_ = work;
    for (int64_t part = 1; part < parts; ++part) set(seats_[part].state, State::Offered);
    do_part(0);
    for (int64_t part = 1; part < parts; ++part) {
      if (take(seats_[part].state, State::Idle)) do_part(part);
    }
    for (int64_t part = 1; part < parts; ++part) wait_while(seats_[part].state, State::Working);
    if (has_failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  void dismiss() {
    for (Seat& seat : seats_) set(seat.state, State::Dismissed);
  }

 private:
  /// Of the size that the system can sleep on.
  enum class State : int32_t { Idle, Offered, Working, Dismissed };
  struct alignas(kCacheLineBytes) Seat {
    std::atomic<State> state{State::Idle};
  };

  static void set(std::atomic<State>& seat, State state) {
    seat.store(state);
    seat.notify_all();
  }

  static bool take(std::atomic<State>& seat, State taken) {
    State offered = State::Offered;
    return seat.load() == offered && seat.compare_exchange_strong(offered, taken);
  }

  /// Returns a later state of the seat.
  State wait_while(const std::atomic<State>& seat, State state) const {
    std::optional<Clock::time_point> start;
    for (int spins = 1; may_spin_ && seat.load() == state; ++spins) {
      _mm_pause();
      if (spins % kSpinsBetweenLooksAtTheClock != 0) continue;
      if (!start) start = Clock::now();
      if (Clock::now() - *start > kLongestSpin) break;
    }
    seat.wait(state);
    return seat.load();
  }

  void do_part(int64_t part) {
    try {
      work_(part);
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  std::vector<Seat> seats_;
  /// With more threads than cores, one that spins keeps another from its work.
  const bool may_spin_;
  Work work_;
  std::atomic<bool> has_failed_{false};
  std::exception_ptr failure_;
};

/// The team that this thread leads, and its rehearsal. Both are null while it does a part.
struct Role {
  Team* team = nullptr;
  Rehearsal* rehearsal = nullptr;
  bool is_in_a_part = false;
};
thread_local Role role;

void rehearse_parts(Rehearsal& rehearsal, int64_t parts, Work work) {
  std::chrono::duration<double> total{}, longest{};
  for (int64_t part = 0; part < parts; ++part) {
    const Clock::time_point start = Clock::now();
    work(part);
    const std::chrono::duration<double> time = Clock::now() - start;
    total += time;
    longest = std::max(longest, time);
  }
  rehearsal.seconds_beside_busiest += (total - longest).count();
}

}  // namespace

void with_team(c10::function_ref<void()> lead) {
  if (role.team != nullptr || role.rehearsal != nullptr || available_threads() == 1) return lead();
  Team team(available_threads());
  // The calling thread gets the first range. One with more than one member leaves the others' parts to the leader.
  at::parallel_for(0, team.size(), 1, [&, mode = subnormal_mode()](int64_t member, int64_t /*end*/) {
    if (member > 0) return in_subnormal_mode(mode, [&] { team.serve(member); });
    role.team = &team;
    const auto dismiss = c10::make_scope_exit([] { std::exchange(role.team, nullptr)->dismiss(); });
    lead();
  });
}

int64_t available_threads() {
  const Role& own = role;
  if (own.team != nullptr) return own.team->size();
  if (own.rehearsal != nullptr) return own.rehearsal->threads;
  return own.is_in_a_part || at::in_parallel_region() ? 1 : at::get_num_threads();
}

void run_parts(int64_t parts, Work work) {
  if (parts == 1) return work(0);
  const Role own = std::exchange(role, {.is_in_a_part = true});
  const auto resume = c10::make_scope_exit([&] { role = own; });
  if (own.team != nullptr) return own.team->lead(parts, work);
  if (own.rehearsal != nullptr) return rehearse_parts(*own.rehearsal, parts, work);
  at::parallel_for(0, parts, 1, [&, mode = subnormal_mode()](int64_t begin, int64_t end) {
    in_subnormal_mode(mode, [&] {
      for (int64_t part = begin; part < end; ++part) work(part);
    });
  });
}

Rehearsal::Rehearsal(int64_t thread_count) : threads(thread_count) { role.rehearsal = this; }

Rehearsal::~Rehearsal() { role.rehearsal = nullptr; }

Rehearsal* Rehearsal::current() { return role.rehearsal; }

}  // namespace braid
