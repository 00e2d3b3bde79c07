#include "backend/plan/plan_cache.h"

namespace braid {
namespace {

constexpr size_t kMaxPlansPerGraph = 16;
/// After this many plans for one graph, each further one waits twice as long as the last.
constexpr int64_t kPromptPlans = 8;

std::atomic<bool> takes_plans_at_fixed_runs{false};
std::atomic<int64_t> started_plans{0};

}  // namespace

void take_plans_at_fixed_runs() { takes_plans_at_fixed_runs = true; }

int64_t plans_started() { return started_plans; }

GuardedPlan* GraphPlans::match(c10::IntArrayRef dims, std::vector<int64_t>& values) const {
  for (const auto& candidate : plans_) {
    if (candidate->pattern.matches(dims) && candidate->tape.evaluate(dims, values)) return candidate.get();
  }
  return nullptr;
}

void GraphPlans::collect_job() {
  std::unique_ptr<GuardedPlan> made = std::exchange(job_, nullptr)->take();
  cannot_be_planned_ = made == nullptr;
  if (cannot_be_planned_) return;
  if (plans_.size() == kMaxPlansPerGraph) plans_.erase(plans_.begin());
  plans_.push_back(std::move(made));
  ++plans_made_;
}

GuardedPlan* GraphPlans::find(const Trace& trace, c10::IntArrayRef dims, std::vector<int64_t>& values, Codegen& codegen,
                              const std::shared_ptr<const void>& keep_alive) {
  const bool is_sync = options().compile == CompileMode::Sync;
  // For runs to agree bit for bit, a plan takes over at a fixed step and not when it happens to be ready.
  if (job_ && (is_sync || trace.settings.deterministic || takes_plans_at_fixed_runs)) job_->finish_unless_interrupted();
  if (job_ && job_->is_finished()) collect_job();
  if (GuardedPlan* plan = match(dims, values)) return plan;
  if (cannot_be_planned_) return nullptr;
  seen_ ? seen_->observe(dims) : void(seen_.emplace(dims));
  ++misses_;
  if (job_) {
    job_->mark_wanted();
    if (!is_sync && job_->was_left_behind()) plan_in_background(job_);
  } else if (is_sync || misses_ >= int64_t{2} << std::clamp<int64_t>(plans_made_ - kPromptPlans, 0, 32)) {
    misses_ = 1;
    ++started_plans;
    job_ = std::make_shared<PlanJob>(trace, *seen_, codegen, keep_alive);
    is_sync ? job_->finish_unless_interrupted() : plan_in_background(job_);
  }
  if (!is_sync || !job_->is_finished()) return nullptr;
  collect_job();
  return match(dims, values);
}

}  // namespace braid
