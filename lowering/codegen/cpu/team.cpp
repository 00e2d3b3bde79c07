#include "lowering/codegen/cpu/team.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include <chrono>

#include "lowering/codegen/cpu/crew.h"
#include "lowering/codegen/cpu/seats.h"
#include "lowering/codegen/cpu/subnormals.h"

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;
using Work = c10::function_ref<void(int64_t)>;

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

void as_leader_of(Team& team, c10::function_ref<void()> lead) {
  const auto resign = c10::make_scope_exit([earlier = std::exchange(role.team, &team)] { role.team = earlier; });
  lead();
}

void with_team(c10::function_ref<void()> lead) {
  if (role.team != nullptr || role.rehearsal != nullptr || available_threads() == 1) return lead();
  if (lead_crew_if_awake(lead)) return;
  Team team(available_threads());
  // The calling thread gets the first range. If a range has several members, only its first is served, and the leader
  // does the others' parts.
  at::parallel_for(0, team.size(), 1, [&](int64_t member, int64_t /*end*/) {
    if (member > 0) return void(team.serve(member));
    const auto dismiss = c10::make_scope_exit([&] { team.dismiss(); });
    as_leader_of(team, lead);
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
  if (role.team == nullptr && role.rehearsal == nullptr && lead_crew_if_awake([&] { run_parts(parts, work); })) return;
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
