#include "backend/explain/explain.h"

#include <ATen/core/functional.h>

#include <functional>
#include <numeric>

#include "backend/explain/explain_plan.h"
#include "backend/explain/explain_products.h"
#include "backend/plan/lower_trace.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/target.h"
#include "backend/trace/flush_reasons.h"

namespace braid {
namespace {

std::string why_unplanned(const Trace& trace) {
  if (options().compile == CompileMode::Off) return "BRAID_COMPILE is off";
  const std::optional<std::string> failure = planning_failure(trace);
  return failure ? "its graph could not be compiled: " + *failure
                 : "its graph has needed so many plans that the next one waits until these sizes recur";
}

/// Finds or adds a table's row. Once there are too many, new rows are filed under kOtherSites.
template <class Key, class Row>
Row& row_of(std::map<Key, Row>& table, Key key) {
  if (table.size() >= Explanation::kMaxPlaces && !table.contains(key)) key.site = Explanation::kOtherSites;
  return table[std::move(key)];
}

/// The share of its ops' work that a step does in all its calls.
double share_of_work(const PlanStep& step, int64_t calls, c10::IntArrayRef values) {
  const auto* call = std::get_if<CallStep>(&step.action);
  if (call == nullptr) return 1;
  return static_cast<double>(calls * call->share_numerator.in(values)) /
         static_cast<double>(call->share_denominator.in(values));
}

void add_step_run(Explanation::Step& step, size_t index, const RunMeasures& run) {
  const RunMeasures::Step& measured = run.steps[index];
  const int64_t calls = runs_of_step(run.plan, index, run.values);
  step.calls += calls;
  step.seconds += measured.seconds;
  step.bytes += calls * bytes_moved(run.plan, run.plan.steps[index], run.values);
  if (!measured.obstacle.empty()) ++step.uncaptured[measured.obstacle];
  if (step.products.empty()) return;
  Explanation::Work& work = step.work[measured.computed_by];
  work.runs = {work.runs.count + calls, work.runs.seconds + measured.seconds};
  const double share = share_of_work(run.plan.steps[index], calls, run.values);
  for (const int64_t position : step.products) work.operations += share * operations_of_product(run.trace, position);
}

/// What is kept of a run until its origins are known. They cannot be read under the run's locks.
struct FinishedRun {
  /// By the number of an explanation, the place of the run's plan in it.
  std::map<int64_t, int> plans;
  std::string reason;
  std::vector<double> step_seconds;
  double seconds = 0;
  bool was_compiled = false;
  /// The new tensors that outlast the run, and the older ones that end with it.
  int64_t stored_bytes = 0, consumed_bytes = 0;
};
thread_local std::vector<FinishedRun> finished_runs;

/// Takes the time that this thread has spent since its last op, other than in flushes and in ops that ran at once.
Explanation::Site take_time_at(const Origin& origin, int64_t recorded_ops) {
  return {.origin = origin,
          .ops = recorded_ops,
          .python_seconds = take_seconds(Activity::Python),
          .recording_seconds = take_seconds(Activity::Recording),
          .learning_seconds = take_seconds(Activity::Learning),
          .elsewhere_seconds = take_seconds(Activity::Elsewhere)};
}

/// One open explanation.
class Collector {
 public:
  Explanation& explanation() { return explanation_; }

  int site_of(const Origin& origin) {
    if (const auto known = sites_.find(origin); known != sites_.end()) return known->second;
    if (explanation_.sites.size() >= Explanation::kMaxSites) return Explanation::kOtherSites;
    explanation_.sites.push_back({origin});
    return sites_[origin] = static_cast<int>(explanation_.sites.size()) - 1;
  }

  void add_time(const Explanation::Site& spent) {
    const int index = site_of(spent.origin);
    Explanation::Site& site = explanation_.sites[index];
    site.ops += spent.ops;
    site.python_seconds += spent.python_seconds;
    site.recording_seconds += spent.recording_seconds;
    site.learning_seconds += spent.learning_seconds;
    site.elsewhere_seconds += spent.elsewhere_seconds;
  }

  /// `overhead` is the time of the flush outside its steps.
  void add_flush(const FinishedRun& run, int plan, const Origin& origin, double overhead) {
    Explanation::FlushCosts& costs = row_of(explanation_.flushes, {site_of(origin), run.reason, plan});
    costs.runs.add(run.seconds);
    costs.compiles += run.was_compiled ? 1 : 0;
    (run.was_compiled ? explanation_.compile_seconds : costs.overhead_seconds) += overhead;
    if (last_flush_ != nullptr) last_flush_->carried_bytes += std::min(last_stored_bytes_, run.consumed_bytes);
    last_flush_ = &costs;
    last_stored_bytes_ = run.stored_bytes;
  }

  /// The time of a step goes to its products, or else in equal shares to all its ops.
  void attribute_steps(const FinishedRun& run, Explanation::Plan& plan, c10::ArrayRef<Origin> op_origins,
                       const Origin& default_origin) {
    std::vector<int> sites = c10::fmap(op_origins, [&](const Origin& origin) { return site_of(origin); });
    sites.resize(plan.ops.size(), site_of(default_origin));
    for (size_t k = 0; plan.runs == 1 && k < sites.size(); ++k) plan.ops[k].site = sites[k];
    for (size_t k = 0; k < plan.steps.size(); ++k) {
      Explanation::Step& step = plan.steps[k];
      const std::vector<int64_t>& ops = step.products.empty() ? step.ops : step.products;
      for (const int64_t op : ops)
        step.seconds_by_site[sites[op]] += run.step_seconds[k] / static_cast<double>(ops.size());
    }
  }

  /// Returns the place of the run's plan in the explanation.
  int add_run(const RunMeasures& run, double seconds) {
    const int place = find_or_describe(run);
    if (place == Explanation::kUnlisted) {
      explanation_.unlisted_runs.add(seconds);
      return place;
    }
    Explanation::Plan& plan = explanation_.plans[place];
    ++plan.runs;
    plan.sizes_vary = plan.sizes_vary || Node::hash_of(run.dims) != plan.first_dims;
    plan.compiles.insert(plan.compiles.end(), run.compiles.begin(), run.compiles.end());
    for (size_t k = 0; k < plan.steps.size(); ++k) add_step_run(plan.steps[k], k, run);
    if (plan.runs == 1 || plan.sizes_vary) {
      plan.peak_bytes = std::max(plan.peak_bytes, peak_bytes(run.plan, run.values));
      plan.peak_bytes_as_recorded = std::max(plan.peak_bytes_as_recorded, peak_bytes(plan_as_recorded(run.trace), {}));
    }
    return place;
  }

 private:
  int find_or_describe(const RunMeasures& run) {
    const std::pair key(run.trace.graph, run.planned != nullptr ? run.planned->id : 0);
    if (const auto known = places_.find(key); known != places_.end()) return known->second;
    if (places_.size() >= Explanation::kMaxPlans || plan_bytes_ >= Explanation::kMaxPlanBytes)
      return Explanation::kUnlisted;
    Explanation::Plan& plan = explanation_.plans.emplace_back(describe_plan(run.trace, run.plan, run.values));
    plan.graph = graphs_.try_emplace(key.first, static_cast<int>(graphs_.size()) + 1).first->second;
    plan.first_dims = Node::hash_of(run.dims);
    if (run.planned == nullptr) plan.why_unplanned = why_unplanned(run.trace);
    plan_bytes_ += size_in_bytes(plan);
    return places_[key] = static_cast<int>(explanation_.plans.size()) - 1;
  }

  Explanation explanation_;
  std::map<Origin, int> sites_;
  /// By Trace::graph and plan id.
  std::map<std::pair<uint64_t, int64_t>, int> places_;
  std::map<uint64_t, int> graphs_;
  size_t plan_bytes_ = 0;
  Explanation::FlushCosts* last_flush_ = nullptr;
  int64_t last_stored_bytes_ = 0;
};

/// Guarded by the RecorderLock.
std::map<int64_t, Collector>& collectors() {
  static auto& instance = *new std::map<int64_t, Collector>;  // leaked: threads may flush during exit
  return instance;
}

Collector& collector_numbered(int64_t number) {
  const auto found = collectors().find(number);
  TORCH_CHECK(found != collectors().end(), "braid: explanation ", number, " is not open");
  return found->second;
}

/// Adds what `take_time_at` gives to every open explanation.
void report_time(const Origin& origin, int64_t recorded_ops) {
  const Explanation::Site spent = take_time_at(origin, recorded_ops);
  const double measuring = take_seconds(Activity::Measuring);
  const RecorderLock lock;
  for (auto& [number, collector] : collectors()) {
    collector.add_time(spent);
    collector.explanation().measuring_seconds += measuring;
  }
}

}  // namespace

int64_t start_explaining() {
  static int64_t last_number = 0;
  const RecorderLock lock;
  collectors().try_emplace(++last_number);
  restart_activity_clocks();
  detail::is_explaining = true;
  return last_number;
}

Explanation read_explanation(int64_t number) {
  const RecorderLock lock;
  return collector_numbered(number).explanation();
}

Explanation stop_explaining(int64_t number) {
  const RecorderLock lock;
  Explanation explanation = std::move(collector_numbered(number).explanation());
  collectors().erase(number);
  detail::is_explaining = !collectors().empty();
  return explanation;
}

void explain_run(const RunMeasures& run) {
  FinishedRun& finished = finished_runs.emplace_back();
  finished.reason = run.trace.flush_reason;
  finished.step_seconds = c10::fmap(run.steps, [](const RunMeasures::Step& step) { return step.seconds; });
  finished.seconds = std::reduce(finished.step_seconds.begin(), finished.step_seconds.end());
  finished.was_compiled = !run.compiles.empty();
  for (const Trace::Slot& slot : run.trace.slots) {
    if (slot.is_input != slot.is_live) (slot.is_live ? finished.stored_bytes : finished.consumed_bytes) += slot.bytes;
  }
  const RecorderLock lock;
  for (auto& [number, collector] : collectors()) finished.plans[number] = collector.add_run(run, finished.seconds);
}

void explain_flush(c10::ArrayRef<Origin> op_origins) {
  if (finished_runs.empty()) return;
  const ActivityScope measuring(Activity::Measuring);
  const std::vector<FinishedRun> runs = std::exchange(finished_runs, {});
  const Origin here = current_origin();
  {
    const RecorderLock lock;
    for (const FinishedRun& run : runs) {
      // That flush comes only with the op after backward.
      const Origin origin = run.reason == kBackwardEnded ? origin_of_last_backward() : here;
      const double overhead = take_seconds(Activity::Flushing);
      for (const auto& [number, plan] : run.plans) {
        const auto open = collectors().find(number);
        if (open == collectors().end()) continue;
        Collector& collector = open->second;
        collector.add_flush(run, plan, origin, overhead);
        if (plan != Explanation::kUnlisted)
          collector.attribute_steps(run, collector.explanation().plans[plan], op_origins, origin);
      }
    }
  }
  if (!measuring.is_timing()) return;
  ActivityScope::switch_to(Activity::Measuring);  // so that the time up to here is reported too
  report_time(here, /*recorded_ops=*/0);
}

void ExplainedRecording::start() {
  origin_ = current_origin();
  ActivityScope::switch_to(Activity::Recording);
}

void ExplainedRecording::report() const {
  ActivityScope::switch_to(Activity::Measuring);
  report_time(origin(), /*recorded_ops=*/1);
}

void ExplainedImmediateOp::start() {
  target().synchronize();
  ActivityScope::switch_to(Activity::RunningAtOnce);
}

void ExplainedImmediateOp::report() const {
  target().synchronize();
  ActivityScope::switch_to(Activity::Measuring);
  const double seconds = take_seconds(Activity::RunningAtOnce);
  const Origin origin = current_origin();
  report_time(origin, /*recorded_ops=*/0);
  const RecorderLock lock;
  for (auto& [number, collector] : collectors())
    row_of(collector.explanation().immediate_ops, {collector.site_of(origin), op_.name(), cause_}).add(seconds);
}

}  // namespace braid
