#include "backend/planner.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "backend/lower_trace.h"
#include "backend/profiler_range.h"
#include "backend/target.h"
#include "lowering/codegen/parallel_build.h"

namespace braid {
namespace {

/// Low enough to favour the program, high enough to get work done beside spinning OpenMP threads.
constexpr int kPlannerNiceness = 3;

struct Planner {
  /// Held while a plan is made: codegens are not reentrant.
  std::mutex making;
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<std::weak_ptr<PlanJob>> waiting;
  std::thread thread;
  bool is_busy = false, is_stopped = false;

  std::shared_ptr<PlanJob> next_job() {
    std::unique_lock lock(mutex);
    is_busy = false;
    changed.notify_all();
    changed.wait(lock, [&] { return is_stopped || !waiting.empty(); });
    if (is_stopped) return nullptr;
    const auto best = std::ranges::max_element(waiting, {}, [](const std::weak_ptr<PlanJob>& entry) {
      const std::shared_ptr<PlanJob> job = entry.lock();
      return job ? job->last_wanted() : INT64_MAX;
    });
    std::shared_ptr<PlanJob> job = best->lock();
    waiting.erase(best);
    is_busy = true;
    return job;
  }

  void work() {
    pthread_setname_np(pthread_self(), "braid-planner");
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kPlannerNiceness);
    while (!builds_are_cancelled()) {
      if (const std::shared_ptr<PlanJob> job = next_job()) job->finish();
    }
  }
};

Planner*& planner() {
  static auto* instance = new Planner;
  return instance;
}

}  // namespace

PlanJob::PlanJob(Trace trace, SizePattern pattern, Codegen& codegen, std::shared_ptr<const void> keep_alive)
    : trace_(std::move(trace)),
      result_(new GuardedPlan{std::move(pattern)}),
      codegen_(codegen),
      keep_alive_(std::move(keep_alive)) {
  trace_.generators.clear();
  mark_wanted();
}

void PlanJob::mark_wanted() {
  static std::atomic<int64_t> clock{0};
  last_wanted_ = ++clock;
}

void PlanJob::finish() {
  std::unique_lock lock(planner()->making, std::defer_lock);
  while (!is_finished_ && !lock.try_lock()) {
    if (build_is_interrupted()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (is_finished_) return;
  try {
    TORCH_CHECK(!builds_are_cancelled(), "this process was forked while a graph was being compiled");
    const ProfilerRange range("braid::compile");
    std::vector<int64_t> dims;
    trace_.collect_dims(dims);
    const Tape::Scope scope(result_->tape);
    result_->plan =
        make_plan(lower_trace(trace_, result_->pattern.symbolize(dims, result_->tape)), codegen_, options().target);
  } catch (const BuildInterrupted&) {
    result_.reset(new GuardedPlan{std::move(result_->pattern)});
    return;
  } catch (const c10::Error& error) {
    error_ = error.msg();
  } catch (const std::exception& error) {
    error_ = error.what();
  }
  is_finished_ = true;
}

void PlanJob::finish_unless_interrupted() {
  const InterruptWatch watch;
  finish();
}

std::unique_ptr<GuardedPlan> PlanJob::take() {
  if (error_.empty()) return std::move(result_);
  if (dumping(DumpTopic::Fallback)) dump("graph not compiled", error_);
  TORCH_WARN_ONCE("braid: a graph could not be compiled and runs unfused, with the same results: ", error_);
  return nullptr;
}

void plan_in_background(const std::shared_ptr<PlanJob>& job) {
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  if (builds_are_cancelled()) return;
  state.waiting.push_back(job);
  if (!state.thread.joinable()) state.thread = std::thread([&state] { state.work(); });
  state.changed.notify_all();
}

void wait_for_planner() {
  Planner& state = *planner();
  std::unique_lock lock(state.mutex);
  state.changed.wait(lock, [&] { return state.is_stopped || (!state.is_busy && state.waiting.empty()); });
}

void stop_planner() {
  Planner& state = *planner();
  {
    const std::lock_guard lock(state.mutex);
    cancel_builds();
    state.is_stopped = true;
  }
  state.changed.notify_all();
  if (state.thread.joinable()) state.thread.join();
}

void reset_planner_after_fork() {
  if (planner()->is_busy) cancel_builds();
  planner() = new Planner;
}

}  // namespace braid
