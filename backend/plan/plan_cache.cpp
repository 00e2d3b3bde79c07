#include "backend/plan/plan_cache.h"

#include "backend/storage/recorder_lock.h"

namespace braid {
namespace {

constexpr size_t kMaxPlansPerGraph = 16;
/// After this many plans for one graph, each further one waits twice as long as the last.
constexpr int64_t kPromptPlans = 8;

std::atomic<bool> takes_plans_at_fixed_runs{false};
std::atomic<int64_t> started_plans{0};

bool compiles_at_first_sight() { return options().compile == CompileMode::Sync; }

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
  cannot_be_planned_ = made == nullptr;
  if (cannot_be_planned_) return;
  if (plans_.size() == kMaxPlansPerGraph) plans_.erase(plans_.begin());
  plans_.push_back(std::move(made));
  ++plans_made_;
}

std::shared_ptr<PlanJob> GraphPlans::note_miss(const Trace& trace, c10::IntArrayRef dims, const PlanContext& context) {
  if (cannot_be_planned_) return nullptr;
  if (seen_) {
    seen_->observe(dims);
  } else {
    seen_.emplace(dims);
  }
  ++misses_;
  if (job_) {
    job_->mark_wanted();
    return !compiles_at_first_sight() && job_->mark_queued() ? job_ : nullptr;
  }
  const int64_t misses_needed = int64_t{2} << std::clamp<int64_t>(plans_made_ - kPromptPlans, 0, 32);
  if (!compiles_at_first_sight() && misses_ < misses_needed) return nullptr;
  misses_ = 1;
  ++started_plans;
  job_ = std::make_shared<PlanJob>(trace, *seen_, context);
  job_->mark_queued();
  return job_;
}

std::shared_ptr<GuardedPlan> GraphPlans::find(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values,
                                              const PlanContext& context) {
  std::shared_ptr<PlanJob> job;
  // For runs to agree bit for bit, a plan takes over at a fixed step and not when it happens to be ready.
  if (compiles_at_first_sight() || must_repeat_bits(trace)) {
    {
      const RecorderLock lock;
      job = job_;
    }
    if (job) job->finish_unless_interrupted();
  }
  {
    const RecorderLock lock;
    if (std::shared_ptr<GuardedPlan> plan = match(dims, values)) return plan;
    job = note_miss(trace, dims, context);
  }
  if (!job) return nullptr;
  if (!compiles_at_first_sight()) {
    plan_in_background(job);
    return nullptr;
  }
  job->finish_unless_interrupted();
  const RecorderLock lock;
  return match(dims, values);
}

}  // namespace braid
