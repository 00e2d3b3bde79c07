#include "backend/plan/plan_cache.h"

#include "backend/plan/earlier_plans.h"
#include "backend/plan/lower_trace.h"
#include "backend/storage/recorder_lock.h"

namespace braid {
namespace {

constexpr size_t kMaxPlansPerGraph = 16;
/// After this many plans for one graph, each further one waits twice as long as the last.
constexpr int64_t kPromptPlans = 8;
/// A longer graph would stall its caller for more than about a quarter of a second, even with every kernel in the
/// cache.
constexpr size_t kMostOpsPlannedAtOnce = 4096;

std::atomic<bool> takes_plans_at_fixed_runs{false};
std::atomic<int64_t> started_plans{0};

bool compiles_at_first_sight() { return options().compile == CompileMode::Sync; }

/// Streaming changes the order of sums, so a graph that may stream must have its plan from its first run.
bool may_stream(const Trace& trace, const CostModel& costs) {
  return std::ranges::any_of(trace.slots, [&](const Trace::Slot& slot) {
    return slot.is_temporary() && slot.bytes >= costs.streaming.wide_bytes;
  });
}

int64_t temporary_bytes(const Trace& trace) {
  int64_t bytes = 0;
  for (const Trace::Slot& slot : trace.slots) bytes += slot.is_temporary() ? slot.bytes : 0;
  return bytes;
}

}  // namespace

void take_plans_at_fixed_runs() { takes_plans_at_fixed_runs = true; }
bool must_repeat_bits(const Trace& trace) { return trace.settings.deterministic || takes_plans_at_fixed_runs; }

int64_t plans_started() { return started_plans; }

std::shared_ptr<GuardedPlan> GraphPlans::match(c10::IntArrayRef dims, std::vector<int64_t>& values) {
  collect_finished_job();
  for (const std::shared_ptr<GuardedPlan>& candidate : plans_) {
    if (candidate->pattern.matches(dims) && candidate->tape.evaluate(dims, values)) return candidate;
  }
  return nullptr;
}

void GraphPlans::collect_finished_job() {
  if (!job_ || !job_->is_finished()) return;
  std::unique_ptr<GuardedPlan> made = std::exchange(job_, nullptr)->take();
  if (made == nullptr) {
    has_failed_ = true;
    return;
  }
  if (plans_.size() == kMaxPlansPerGraph) plans_.erase(plans_.begin());
  plans_.push_back(std::move(made));
  ++plans_made_;
  nanoseconds_lost_ = 0;
}

void GraphPlans::observe(c10::IntArrayRef dims) {
  if (seen_) {
    seen_->observe(dims);
  } else {
    seen_.emplace(dims);
  }
}

void GraphPlans::start_job(const Trace& trace, const PlanContext& context) {
  misses_ = 1;
  ++started_plans;
  job_ = std::make_shared<PlanJob>(trace, seen_.value(), context);
}

int64_t GraphPlans::reluctance() const { return int64_t{1} << std::clamp<int64_t>(plans_made_ - kPromptPlans, 0, 32); }

GraphPlans::NewJob GraphPlans::note_miss(const Trace& trace, c10::IntArrayRef dims, const PlanContext& context) {
  if (has_failed_) return {};
  const bool is_first_sight = !seen_;
  observe(dims);
  ++misses_;
  const bool is_due = misses_ >= 2 * reluctance();
  // Where bits must repeat, the run at which a plan takes over cannot depend on what a cache holds.
  const bool is_known = !job_ && (is_due || is_first_sight) && !must_repeat_bits(trace) &&
                        was_planned_before(trace, seen_.value(), context.codegen);
  if (!job_ && (is_due || is_known)) start_job(trace, context);
  if (!job_) return {};
  job_->mark_wanted();
  return {job_->mark_queued() ? job_ : nullptr, is_known};
}

bool GraphPlans::is_worth_waiting(const Trace& trace, const Codegen& codegen) {
  const CostModel::Memory& costs = codegen.model().costs.memory;
  if (temporary_bytes(trace) < costs.bytes_worth_waiting) return false;
  const int64_t peak = peak_bytes(plan_as_recorded(trace), {});
  {
    const RecorderLock lock;
    if (peak < std::max(costs.bytes_worth_waiting, 2 * peak_not_worth_waiting_)) return false;
  }
  int64_t planned = peak;
  try {
    planned = peak_if_planned(trace, target(), codegen);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the graph's job will report it
  }
  if (peak - planned >= costs.bytes_worth_waiting &&
      static_cast<double>(peak) >= costs.ratio_worth_waiting * static_cast<double>(planned)) {
    return true;
  }
  const RecorderLock lock;
  peak_not_worth_waiting_ = peak;
  return false;
}

void GraphPlans::finish_job() {
  std::shared_ptr<PlanJob> job;
  {
    const RecorderLock lock;
    job = job_;
  }
  if (job) job->finish_unless_interrupted();
}

std::shared_ptr<GuardedPlan> GraphPlans::plan_now(const Trace& trace, c10::IntArrayRef dims,
                                                  std::vector<int64_t>& values, const PlanContext& context) {
  finish_job();  // which may be for other sizes
  {
    const RecorderLock lock;
    if (std::shared_ptr<GuardedPlan> plan = match(dims, values)) return plan;
    if (job_ || has_failed_) return nullptr;
    observe(dims);
    start_job(trace, context);
  }
  finish_job();
  const RecorderLock lock;
  return match(dims, values);
}

std::shared_ptr<GuardedPlan> GraphPlans::plan_once_it_pays(const Trace& trace, c10::IntArrayRef dims,
                                                           std::vector<int64_t>& values, const PlanContext& context,
                                                           double share_lost) {
  const CostModel& costs = context.codegen.model().costs;
  const auto ops = static_cast<double>(trace.entries.size());
  const double loss =
      ops * costs.planning.loss_of_an_op + static_cast<double>(temporary_bytes(trace)) * costs.planning.loss_of_a_byte;
  bool is_due = may_stream(trace, costs) || is_worth_waiting(trace, context.codegen);
  std::shared_ptr<PlanJob> started;
  {
    const RecorderLock lock;
    if (has_failed_ || builds_are_cancelled()) return nullptr;
    if (job_ && !seen_->matches(dims)) job_.reset();
    observe(dims);
    nanoseconds_lost_ += loss * share_lost;
    is_due = is_due || nanoseconds_lost_ >= ops * costs.planning.time_of_an_op * static_cast<double>(reluctance());
    if (++misses_ >= 2 * reluctance() && !job_) start_job(trace, context);
    if (job_ && !is_due && job_->mark_queued()) started = job_;
  }
  if (started) plan_when_awaited(started);
  return is_due ? plan_now(trace, dims, values, context) : nullptr;
}

std::shared_ptr<GuardedPlan> GraphPlans::find(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values,
                                              const PlanContext& context, ShareLost share_lost) {
  const bool plans_here = context.codegen.for_single_ops() != nullptr;
  // For runs to agree bit for bit, a plan takes over at a fixed step and not when it happens to be ready.
  if (!plans_here && must_repeat_bits(trace)) finish_job();
  {
    const RecorderLock lock;
    if (std::shared_ptr<GuardedPlan> plan = match(dims, values)) return plan;
  }
  if (compiles_at_first_sight()) return plan_now(trace, dims, values, context);
  if (plans_here) return plan_once_it_pays(trace, dims, values, context, share_lost());
  if (is_worth_waiting(trace, context.codegen)) return plan_now(trace, dims, values, context);
  NewJob started;
  {
    const RecorderLock lock;
    started = note_miss(trace, dims, context);
  }
  if (!started.job) return nullptr;
  if (started.was_planned_before && trace.entries.size() <= kMostOpsPlannedAtOnce) started.job->try_from_cache();
  if (!started.job->is_finished()) {
    plan_in_background(started.job);
    return nullptr;
  }
  const RecorderLock lock;
  return match(dims, values);
}

}  // namespace braid
