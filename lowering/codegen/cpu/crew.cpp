#include "lowering/codegen/cpu/crew.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/thread_name.h>

#include <chrono>
#include <thread>

#include "lowering/codegen/cpu/seats.h"

namespace braid {

/// The thread in seat 1 leads an errand. That frees its seat for the caller, which helps from there when it has to
/// wait.
class Crew {
 public:
  explicit Crew(int64_t size) : team_(size) {
    auto undo = c10::make_scope_exit([&] { end_threads(); });
    for (int64_t member = 1; member < size; ++member) threads_.emplace_back([this, member] { work_as(member); });
    undo.release();
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { end_threads(); }

  int64_t size() const { return team_.size(); }

  /// As in a team of OpenMP's, an ATen op inside gets one thread.
  void lead(c10::function_ref<void()> work) {
    const auto restore = c10::make_scope_exit([threads = at::get_num_threads()] { omp_set_num_threads(threads); });
    omp_set_num_threads(1);
    as_leader_of(team_, work);
  }

  void start_errand(std::function<void()> work) {
    errand_ = std::move(work);
    first_seat().set(Seat::State::ErrandOffered);
  }

  void join_errand() {
    if (first_seat().change(Seat::State::ErrandOffered, Seat::State::Idle)) return lead(errand_);
    team_.serve(kLeaderOfErrands);
    first_seat().set(Seat::State::Idle);
  }

 private:
  static constexpr int64_t kLeaderOfErrands = 1;

  Seat& first_seat() { return team_.seat(kLeaderOfErrands); }

  void work_as(int64_t member) {
    using enum Seat::State;
    c10::setThreadName("braid-crew");
    while (team_.serve(member) != Dismissed) {
      if (!first_seat().change(ErrandOffered, Idle)) continue;
      lead(errand_);
      first_seat().set(ErrandDone);
      first_seat().wait_while(ErrandDone, /*may_spin=*/true);
    }
  }

  void end_threads() {
    team_.dismiss();
    for (std::thread& thread : threads_) thread.join();
  }

  Team team_;
  std::function<void()> errand_;
  std::vector<std::thread> threads_;
};

/// The process's one crew, and who has it.
struct SharedCrew {
  /// By whoever leads the crew or has an errand. It guards `crew`.
  std::atomic<bool> is_taken = false;
  std::unique_ptr<Crew> crew;
  std::atomic<std::chrono::steady_clock::time_point> awake_until = {};
  /// From an errand's start until its work is done, which may be long before anyone comes for it.
  std::atomic<bool> is_working = false;
  std::atomic<bool> is_stopped = false;
};

namespace {

/// A model that decodes more slowly than this spends too little of its time in Python to gain from errands.
constexpr auto kAwakeAfterAnErrand = std::chrono::milliseconds(100);

SharedCrew*& shared_crew() {
  static auto* instance = new SharedCrew;  // leaked: tensors may flush during exit
  return instance;
}

/// If OpenMP binds its threads, a new thread would inherit its creator's one core, so there can be no crew.
bool may_have_crew(int64_t size) {
  return size > 1 && size <= usable_cores() && omp_get_proc_bind() == omp_proc_bind_false && !at::in_parallel_region();
}

}  // namespace

std::unique_ptr<Errand> Errand::start(std::function<void()> work) {
  SharedCrew& shared = *shared_crew();
  const int64_t size = at::get_num_threads();
  if (!may_have_crew(size) || shared.is_stopped || shared.is_taken.exchange(true)) return nullptr;
  try {
    if (!shared.crew || shared.crew->size() != size) shared.crew = std::make_unique<Crew>(size);
  } catch (const std::system_error&) {  // the process may start no more threads
    shared.is_taken = false;
    return nullptr;
  }
  shared.is_working = true;
  shared.crew->start_errand([&shared, work = std::move(work)] {
    work();
    shared.is_working = false;
    shared.is_working.notify_all();
  });
  return std::make_unique<Errand>(shared);
}

Errand::~Errand() {
  if (&shared_ != shared_crew()) return;  // it was done before this process was forked
  shared_.crew->join_errand();
  shared_.awake_until = std::chrono::steady_clock::now() + kAwakeAfterAnErrand;
  shared_.is_taken = false;
}

bool lead_crew_if_awake(c10::function_ref<void()> lead) {
  SharedCrew& shared = *shared_crew();
  if (std::chrono::steady_clock::now() > shared.awake_until.load() || shared.is_taken.exchange(true)) return false;
  const auto give_back = c10::make_scope_exit([&] { shared.is_taken = false; });
  if (shared.crew->size() != at::get_num_threads() || at::in_parallel_region()) return false;
  shared.crew->lead(lead);
  return true;
}

void wait_for_errand() { shared_crew()->is_working.wait(true); }

void stop_crew() {
  shared_crew()->is_stopped = true;
  wait_for_errand();
}

void forget_crew_after_fork() { shared_crew() = new SharedCrew; }

}  // namespace braid
