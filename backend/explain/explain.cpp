#include "backend/explain/explain.h"

#include <torch/csrc/autograd/graph_task.h>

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

/// Adds to the total of a key, which loses its line once there are too many.
template <class Key>
void add_at_place(std::map<Key, Explanation::Total>& totals, Key key, double seconds) {
  if (totals.size() >= Explanation::kMaxPlaces && !totals.contains(key)) key.line = {{"<other lines>"}, {}};
  totals[std::move(key)].add(seconds);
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

/// One open explanation.
class Collector {
 public:
  explicit Collector(CodeFolders folders) : folders_(std::move(folders)) {}

  Explanation& explanation() { return explanation_; }
  const CodeFolders& folders() const { return folders_; }

  /// Returns the place of the run's plan in the explanation.
  int add_run(const RunMeasures& run, double seconds) {
    const int place = find_or_describe(run);
    if (place == Explanation::kUnlisted) {
      explanation_.unlisted_runs.add(seconds);
      for (const Compile& compile : run.compiles) explanation_.unlisted_compiles.add(compile.seconds);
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

  CodeFolders folders_;
  Explanation explanation_;
  /// By Trace::graph and plan id.
  std::map<std::pair<uint64_t, int64_t>, int> places_;
  std::map<uint64_t, int> graphs_;
  size_t plan_bytes_ = 0;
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

/// An addition to an explanation that waits for the Python line, which cannot be read under the lock.
struct AwaitingLine {
  int64_t number;
  std::function<void(Explanation&, UserLine)> add;
  bool belongs_to_backward = false;
};
thread_local std::vector<AwaitingLine> awaiting_line;

/// This thread's latest backward pass.
struct BackwardCall {
  int graph_task = -1;
  std::vector<SourceLine> stack;
};
thread_local BackwardCall last_backward;

}  // namespace

void note_python_line() {
  if (awaiting_line.empty()) return;
  const std::vector<AwaitingLine> additions = std::exchange(awaiting_line, {});
  const std::vector<SourceLine> stack = python_stack();
  const RecorderLock lock;
  for (const AwaitingLine& addition : additions) {
    const auto open = collectors().find(addition.number);
    if (open == collectors().end()) continue;
    const std::vector<SourceLine>& frames = addition.belongs_to_backward ? last_backward.stack : stack;
    addition.add(open->second.explanation(), find_user_line(frames, open->second.folders()));
  }
}

void note_line_of_backward() {
  const int graph_task = torch::autograd::get_current_graph_task_id();
  if (graph_task < 0 || graph_task == last_backward.graph_task) return;
  last_backward = {graph_task, callers_of_backward(python_stack())};
}

int64_t start_explaining(CodeFolders folders) {
  static int64_t last_number = 0;
  const RecorderLock lock;
  collectors().try_emplace(++last_number, std::move(folders));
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

void explain_flush(const RunMeasures& run) {
  const double seconds = std::transform_reduce(run.steps.begin(), run.steps.end(), 0.0, std::plus(),
                                               [](const RunMeasures::Step& step) { return step.seconds; });
  const std::string reason = run.trace.flush_reason;
  const RecorderLock lock;
  for (auto& [number, collector] : collectors()) {
    const auto add = [seconds, reason, plan = collector.add_run(run, seconds)](Explanation& explanation,
                                                                               UserLine line) {
      add_at_place(explanation.flushes, {std::move(line), reason, plan}, seconds);
    };
    awaiting_line.push_back({number, add, /*belongs_to_backward=*/reason == kBackwardEnded});
  }
}

void ExplainedImmediateOp::start(const Operator& op) {
  target().synchronize();
  op_ = &op;
  start_ = std::chrono::steady_clock::now();
}

void ExplainedImmediateOp::report() const {
  target().synchronize();
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  {
    const RecorderLock lock;
    for (const auto& [number, collector] : collectors()) {
      awaiting_line.push_back(
          {number, [seconds, name = op_->name(), reason = cause_](Explanation& explanation, UserLine line) {
             add_at_place(explanation.immediate_ops, {std::move(line), name, reason}, seconds);
           }});
    }
  }
  note_python_line();
}

}  // namespace braid
