#include "backend/plan/planner.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "backend/plan/earlier_plans.h"
#include "backend/plan/lower_trace.h"
#include "backend/target/profiler_range.h"
#include "backend/target/target.h"
#include "lowering/codegen/build/parallel_build.h"
#include "lowering/codegen/cpu/cpu_compiler.h"
#include "lowering/cores.h"
#include "lowering/stats.h"

namespace braid {

struct PlanHistory {
  SizePattern pattern;
  std::vector<int64_t> dims;
};

namespace {

/// Where the program's threads fill every core, a compile stalls them at their barriers. So while the program keeps
/// running graphs, a job first waits for about as long as a compile takes, and a short program pays for none.
constexpr auto kPatience = std::chrono::milliseconds(750);
constexpr auto kIdleAfter = std::chrono::milliseconds(60);
constexpr auto kStaleAfter = std::chrono::seconds(3);
/// Calling a builtin takes as long as moving this many bytes.
constexpr double kBytesOfACall = 32 << 10;
constexpr size_t kMaxFailuresKept = 4096;
constexpr size_t kMaxFailureLength = 1024;

/// Those of this thread's ForegroundPlanning.
thread_local std::vector<Compile>* foreground_compiles = nullptr;

struct Planner {
  /// Set while a plan is made: codegens are not reentrant.
  std::atomic<bool> is_making = false;
  std::mutex mutex;
  std::condition_variable changed;
  /// For its thread, and for `wait_for_planner`.
  std::vector<std::weak_ptr<PlanJob>> waiting, left_to_owners;
  std::thread thread;
  bool is_busy = false, is_stopped = false;
  /// By Trace::graph.
  std::unordered_map<uint64_t, std::weak_ptr<PlanHistory>> histories;
  std::unordered_map<uint64_t, std::string> failures;

  /// Since when some job has been waiting, and how many threads wait for the planner.
  PlanJob::Clock::time_point first_wanted;
  int waiters = 0;
  bool shares_cores = false;

  PlanJob::Clock::time_point earliest_start() const {
    PlanJob::Clock::time_point last_wanted;
    for (const std::weak_ptr<PlanJob>& entry : waiting) {
      if (const std::shared_ptr<PlanJob> job = entry.lock()) last_wanted = std::max(last_wanted, job->last_wanted());
    }
    return std::min(first_wanted + kPatience, last_wanted + kIdleAfter);
  }

  std::shared_ptr<PlanJob> next_job() {
    std::unique_lock lock(mutex);
    is_busy = false;
    changed.notify_all();
    changed.wait(lock, [&] { return is_stopped || !waiting.empty(); });
    while (!is_stopped && shares_cores && waiters == 0 && PlanJob::Clock::now() < earliest_start())
      changed.wait_until(lock, earliest_start());
    if (is_stopped) return nullptr;
    // A graph that has not run for a while may never run again.
    const auto best =
        std::ranges::max_element(waiting, {}, [now = PlanJob::Clock::now()](const std::weak_ptr<PlanJob>& entry) {
          const std::shared_ptr<PlanJob> job = entry.lock();
          return job ? std::pair(now - job->last_wanted() < kStaleAfter, job->urgency()) : std::pair(true, HUGE_VAL);
        });
    std::shared_ptr<PlanJob> job = best->lock();
    waiting.erase(best);
    is_busy = true;
    return job;
  }

  void work() {
    become_background_thread("braid-planner");
    while (!builds_are_cancelled()) {
      if (const std::shared_ptr<PlanJob> job = next_job()) job->finish();
    }
  }
};

Planner*& planner() {
  static auto* instance = new Planner;
  return instance;
}

/// Names the first operand whose sizes differ from those in `before`, which is laid out as Trace::collect_dims has it.
std::string describe_size_change(const Trace& trace, c10::IntArrayRef before) {
  size_t next = trace.slots.size();
  for (const Trace::Entry& entry : trace.entries) {
    size_t place = next;
    for (const auto* layouts : {&entry.call->operands, &entry.call->results}) {
      for (const Layout& layout : *layouts) {
        const c10::IntArrayRef now = layout.sizes;
        const c10::IntArrayRef earlier = before.slice(place, now.size());
        if (earlier != now) return c10::str(earlier, " to ", now, " in ", entry.call->op->name());
        place += 2 * now.size();
      }
    }
    next += entry.call->dims.size() + entry.call->operands.size();
  }
  return "strides, offsets or the size of a storage differ";
}

void note_outcome(const Trace& trace, const std::string& error) {
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  state.failures.erase(trace.graph);
  if (error.empty()) return;
  if (state.failures.size() >= kMaxFailuresKept) state.failures.clear();
  // A cut at a space leaves the characters of UTF-8 whole.
  const size_t length = error.size() > kMaxFailureLength ? error.rfind(' ', kMaxFailureLength) : error.size();
  state.failures[trace.graph] = error.substr(0, length);
}

}  // namespace

std::optional<std::string> planning_failure(const Trace& trace) {
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  const auto found = state.failures.find(trace.graph);
  return found == state.failures.end() ? std::nullopt : std::optional(found->second);
}

void report_planning_failure(const std::string& error) {
  ++stats().graphs_failed;
  if (dumping(DumpTopic::Fallback)) dump("graph not compiled", error);
  TORCH_WARN_ONCE("braid: a graph could not be compiled and runs unfused, with the same results: ", error);
}

ForegroundPlanning::ForegroundPlanning() : outer_(std::exchange(foreground_compiles, &compiles_)) {}

ForegroundPlanning::~ForegroundPlanning() { foreground_compiles = outer_; }

PlanJob::PlanJob(Trace trace, SizePattern pattern, PlanContext context)
    : trace_(std::move(trace)),
      result_(new GuardedPlan{std::move(pattern)}),
      context_(std::move(context)),
      bytes_per_op_(kBytesOfACall) {
  for (const Trace::Slot& slot : trace_.slots)
    bytes_per_op_ += static_cast<double>(slot.bytes) / static_cast<double>(trace_.entries.size());
  static std::atomic<int64_t> last_id{0};
  result_->id = ++last_id;
  trace_.generators.clear();
  mark_wanted();
}

std::string PlanJob::update_history(std::vector<int64_t> dims) {
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  std::erase_if(state.histories, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<PlanHistory>& known = state.histories[trace_.graph];
  const std::shared_ptr<PlanHistory> history = result_->history = known.lock();
  if (!history) {
    known = result_->history = std::make_shared<PlanHistory>(PlanHistory{result_->pattern, std::move(dims)});
    return "new graph";
  }
  // Patterns only loosen, so if the latest one fits, only a plan's guards can have refused these sizes.
  const std::string change = describe_size_change(trace_, history->dims);
  const char* cause = history->pattern.matches(dims) ? "guard failed: " : "sizes changed: ";
  *history = {result_->pattern, std::move(dims)};
  return cause + change;
}

bool PlanJob::make_plan_if_alone() {
  Planner& state = *planner();
  if (state.is_making.exchange(true)) return false;
  const auto let_others = c10::make_scope_exit([&] {
    state.is_making = false;
    announce_build_event();
  });
  make_plan();
  return true;
}

void PlanJob::finish() {
  while (!is_finished_ && !make_plan_if_alone() && !build_is_interrupted())
    wait_for_build_event([&] { return !planner()->is_making || is_finished_ || build_is_interrupted(); });
}

void PlanJob::try_from_cache() {
  const CachedKernelsOnly no_compiler;
  make_plan_if_alone();
}

void PlanJob::make_plan() {
  if (is_finished_) return;
  const auto start = std::chrono::steady_clock::now();
  const int64_t kernels_before = stats().kernels_compiled;
  std::string cause;
  try {
    TORCH_CHECK(!builds_are_cancelled(), "this process was forked while a graph was being compiled");
    const ProfilerRange range("braid::compile");
    std::vector<int64_t> dims;
    trace_.collect_dims(dims);
    cause = update_history(dims);
    const Tape::Scope scope(result_->tape);
    result_->plan = plan_trace(trace_, result_->pattern.symbolize(dims, result_->tape), target_, context_.codegen);
    result_->launcher = target_.make_launcher(result_->plan);
    if (options().compile != CompileMode::Sync && context_.codegen.for_single_ops() == nullptr)
      mark_as_planned(trace_, result_->pattern, context_.codegen);
  } catch (const BuildInterrupted&) {
    result_.reset(new GuardedPlan{.pattern = std::move(result_->pattern), .id = result_->id});
    return;
  } catch (const c10::Error& error) {
    error_ = error.msg();
  } catch (const std::exception& error) {
    error_ = error.what();
  }
  note_outcome(trace_, error_);
  if (foreground_compiles != nullptr) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    foreground_compiles->push_back({cause, time.count(), stats().kernels_compiled - kernels_before, !error_.empty()});
  }
  is_finished_ = true;
}

void PlanJob::finish_unless_interrupted() {
  const InterruptWatch watch;
  finish();
}

std::unique_ptr<GuardedPlan> PlanJob::take() {
  if (error_.empty()) return std::move(result_);
  report_planning_failure(error_);
  return nullptr;
}

void plan_in_background(const std::shared_ptr<PlanJob>& job) {
  if (foreground_compiles != nullptr) return job->finish();
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  if (builds_are_cancelled()) return;
  if (state.waiting.empty() && !state.is_busy) state.first_wanted = job->last_wanted();
  state.shares_cores = target().device().is_cpu() && at::get_num_threads() >= usable_cores();
  try {
    if (!state.thread.joinable()) state.thread = std::thread([&state] { state.work(); });
  } catch (const std::system_error&) {
    return job->mark_unqueued();  // the graph runs as builtins, and asks again at its next run
  }
  state.waiting.push_back(job);
  state.changed.notify_all();
}

void plan_when_awaited(const std::shared_ptr<PlanJob>& job) {
  if (foreground_compiles != nullptr) return job->finish();
  Planner& state = *planner();
  const std::lock_guard lock(state.mutex);
  if (state.left_to_owners.size() == state.left_to_owners.capacity())
    std::erase_if(state.left_to_owners, std::mem_fn(&std::weak_ptr<PlanJob>::expired));
  state.left_to_owners.push_back(job);
}

void wait_for_planner() {
  Planner& state = *planner();
  std::unique_lock lock(state.mutex);
  ++state.waiters;
  state.changed.notify_all();
  state.changed.wait(lock, [&] { return state.is_stopped || (!state.is_busy && state.waiting.empty()); });
  --state.waiters;
  const std::vector<std::weak_ptr<PlanJob>> jobs = std::exchange(state.left_to_owners, {});
  lock.unlock();
  for (const std::weak_ptr<PlanJob>& entry : jobs) {
    if (const std::shared_ptr<PlanJob> job = entry.lock()) job->finish();
  }
  count_compiled(build_all_kernels());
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
  cpu_compiler::stop();
}

void reset_planner_after_fork() {
  if (planner()->is_busy) cancel_builds();
  planner() = new Planner;
  cpu_compiler::reset_after_fork();
}

}  // namespace braid
