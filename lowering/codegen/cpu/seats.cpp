#include "lowering/codegen/cpu/seats.h"

#include <immintrin.h>

#include <chrono>
#include <optional>
#include <utility>

#include "lowering/codegen/cpu/subnormals.h"

namespace braid {
namespace {

/// A thread spins this long before it sleeps. Waking one takes tens of microseconds, and most waits are shorter.
constexpr auto kLongestSpin = std::chrono::microseconds(300);
constexpr int kSpinsBetweenLooksAtTheClock = 64;

}  // namespace

Seat::State Seat::wait_while(State state, bool may_spin) const {
  std::optional<std::chrono::steady_clock::time_point> start;
  for (int spins = 1; may_spin && state_.load() == state; ++spins) {
    _mm_pause();
    if (spins % kSpinsBetweenLooksAtTheClock != 0) continue;
    if (!start) start = std::chrono::steady_clock::now();
    if (std::chrono::steady_clock::now() - *start > kLongestSpin) break;
  }
  state_.wait(state);
  return state_.load();
}

Seat::State Team::serve(int64_t member) {
  using enum Seat::State;
  for (Seat& own = seats_[member];;) {
    if (const Seat::State state = own.wait_while(Idle, may_spin_); state >= Dismissed) return state;
    if (!own.change(Offered, Working)) continue;
    in_subnormal_mode(subnormal_mode_, [&] { do_part(member); });
    own.set(Idle);
  }
}

void Team::lead(int64_t parts, c10::function_ref<void(int64_t)> work) {
  using enum Seat::State;
  work_ = work;
  subnormal_mode_ = subnormal_mode();
  for (int64_t part = 1; part < parts; ++part) seats_[part].set(Offered);
  do_part(0);
  for (int64_t part = 1; part < parts; ++part) {
    if (seats_[part].change(Offered, Idle)) do_part(part);
  }
  for (int64_t part = 1; part < parts; ++part) seats_[part].wait_while(Working, may_spin_);
  if (has_failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::dismiss() {
  for (Seat& each : seats_) each.set(Seat::State::Dismissed);
}

void Team::do_part(int64_t part) {
  try {
    work_(part);
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
  }
}

}  // namespace braid
